"""Requests whose grammars could nest deeply, and a program that runs them on a small stack.

`python -m tests.backends.deep ENGINE` prints each case's name and outcome. An engine that overflows
its stack kills the process, so the last name without an outcome is the culprit.
"""

import random
import sys
import threading

from tests import turns
from tests.compiler.hostile import chain, nested
from tests.engines import Judge
from tests.turns import INTEGER, STRING, call, members, tool_request, turn
from xtml_grammar import RequestError

STACK_BYTES = 256 * 1024


def value(schema, good, bad=None, **options):
    definitions = {"$defs": schema.pop("$defs", {})}
    request = tool_request(members(["a"], a=schema) | definitions)
    return request, {"a": good}, None if bad is None else {"a": bad}, options


def prefix(items, good, bad):
    return value({"type": "array", "prefixItems": items, "items": False}, good, bad)


def linked(count, link, last=STRING):
    definitions = chain(count, link)["$defs"] | {f"d{count}": last}
    return {"$ref": "#/$defs/d0", "$defs": definitions}


def wrapped(depth, inner):
    for _ in range(depth):
        inner = {"a": inner}
    return inner


def custom(definition, good, bad):
    format = {"type": "grammar", "syntax": "lark", "definition": definition}
    tools = [{"type": "custom", "name": "f", "format": format}]
    request = {"input": "Go.", "tools": tools, "tool_choice": "required"}
    return request, {"input": good}, {"input": bad}, {}


def rules(count, body, last):
    """Each rule names the one before, and `start` names them from the first, so none nests deeply
    while it is read."""
    lines = [f"r{n + 1}: {body.replace('NEXT', f'r{n}')}" for n in range(count)]
    uses = " | ".join(f'"{n}:" r{n}' for n in range(0, count + 1, 10))
    return "\n".join([f"start: {uses}", f"r0: {last}", *lines])


def keys(count):
    return {f"k{n}": n for n in range(count)}


def object_of(count, required, **more):
    return members(keys(required), **dict.fromkeys(keys(count), INTEGER)) | more


def pattern(text, **more):
    return STRING | {"pattern": text} | more


def onward(following, _):
    return members(a=following)


def both_ways(following, number):
    return members(a=following, b={"$ref": f"#/$defs/d{max(number - 1, 0)}"})


def at_random(following, number):
    return members(a=following, b={"$ref": f"#/$defs/d{random.Random(number).randrange(600)}"})


ROOT = {"$ref": "#/$defs/d0"}
RECURSIVE = '"(" r0 ")" | "x"'

# Each gives a request, valid arguments, invalid ones, and options.
CASES = {
    "3,000 prefixItems": lambda: prefix([{}] * 3000, [1] * 100, None),
    "24,000 prefixItems": lambda: prefix([{}] * 24_000, [1] * 100, None),
    "distinct prefixItems": lambda: prefix([{"const": n} for n in range(900)], [0, 1, 2], [0, 2]),
    "900 definitions": lambda: value(linked(900, onward), wrapped(70, {}), wrapped(70, 1)),
    "a circle of 900": lambda: value(linked(900, onward, ROOT), wrapped(70, {}), wrapped(70, 1)),
    "links both ways": lambda: value(linked(900, both_ways), wrapped(70, {}), wrapped(70, 1)),
    "a tangle": lambda: value(linked(600, at_random), wrapped(70, {}), wrapped(70, 1)),
    "900 linked lists": lambda: value(
        linked(900, lambda ref, _: {"type": "array", "items": ref}), [[[], [[]]]], [[1]]
    ),
    "depth 45": lambda: value(
        nested(45, lambda inner: members(["a"], a=inner)), wrapped(45, 1), wrapped(44, 1)
    ),
    "900 required keys": lambda: value(object_of(900, 900), keys(900), keys(899)),
    "counted keys": lambda: value(
        object_of(2, 1, additionalProperties=INTEGER, maxProperties=400), keys(70), keys(401)
    ),
    "a huge count": lambda: value({"type": "array", "maxItems": 2**29 - 1}, [1] * 70),
    "a huger count": lambda: value({"type": "array", "maxItems": 2**53 - 1}, [1] * 70),
    "contains": lambda: value(
        {"type": "array", "contains": {"const": 1}, "maxItems": 80}, [2] * 70 + [1], [2] * 70
    ),
    "remainders": lambda: value(INTEGER | {"multipleOf": 31}, 31 * 12345, 31 * 12345 + 1),
    "a wide number": lambda: value(INTEGER | {"maximum": 3**160}, 3**160, 3**160 + 1),
    "nested groups": lambda: value(pattern("^" + "(a" * 49 + "b|c)*" * 49 + "$"), "aabb", "x"),
    "a long automaton": lambda: value(pattern("^(?!b)(ab?){1,150}$"), "aab" * 20, "b"),
    "a long pattern": lambda: value(pattern("^" + "[ab]c?" * 300 + "$"), "a" * 300, "a" * 299),
    "a long key": lambda: value(
        members(**{"k" * 300: STRING}) | {"additionalProperties": INTEGER}, {"k" * 300: "x"}
    ),
    "regular rules": lambda: custom(rules(40, '("a" NEXT "b")?', '"x"'), "40:aabb", "40:aab"),
    "recursive rules": lambda: custom(
        rules(150, '"a" NEXT "b" | "c"', RECURSIVE), "150:aacbb", "150:aacb"
    ),
    "rules on the left": lambda: custom(rules(150, 'NEXT "b"', RECURSIVE), "10:x" + "b" * 10, "x"),
    "empty rules": lambda: custom(rules(150, 'NEXT "b"?', '("(" r0 ")")?'), "150:()b", "150:(b"),
}


def outcome(engine, case):
    request, good, bad, options = case()
    try:
        judge = Judge(request, engine, **options)
        if not judge.accepts(turn(call("f", good))):
            return "listed" if judge.relaxed("blocks_valid") else "BLOCKS"
    except RequestError as error:
        return f"refused: {error}"
    if judge.relaxed("admits_invalid"):
        return "listed"
    return "ADMITS" if bad and judge.accepts(turn(call("f", bad))) else "exact"


def main(engine, *names):
    def run():
        for name in names or CASES:
            print(name, end="\t", flush=True)
            print(outcome(engine, CASES[name]), flush=True)

    Judge(turns.chat(), engine).cursor()  # imports need more stack than grammars
    threading.stack_size(STACK_BYTES)
    thread = threading.Thread(target=run)
    thread.start()
    thread.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
