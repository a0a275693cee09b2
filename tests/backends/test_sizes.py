"""Large requests compile, and ordinary grammars stay small and readable."""

import json
import random
import re
import tracemalloc

import pytest

from tests.data import ROOT, generated_tokenizer
from tests.engines import CONTEXT_FREE, TARGETS, Judge
from tests.turns import (
    INTEGER,
    STRING,
    answer_request,
    call,
    chat,
    members,
    tool,
    tool_request,
    turn,
)
from xtml_grammar import RequestError, clear_caches, compile_request

EXAMPLE = json.loads((ROOT / "examples/request.json").read_text())
WORDS = [
    "name",
    "id",
    "path",
    "user",
    "date",
    "limit",
    "query",
    "type",
    "size",
    "color",
    "order",
    "page",
]


def strict_tools(count, fewest, most, share_required=1):
    rng, tools = random.Random(count), []
    for number in range(count):
        keys = [f"{rng.choice(WORDS)}{n}" for n in range(rng.randint(fewest, most))]
        required = [key for key in keys if rng.random() < share_required]
        tools.append(tool(f"t{number}", members(required, **dict.fromkeys(keys, STRING))))
    return tools


@pytest.mark.parametrize("engine", CONTEXT_FREE)
@pytest.mark.parametrize("shape", [(80, 10, 10), (1000, 10, 40, 0.8)], ids=str)
def test_many_wide_tools_run_on_the_engine(shape, engine):
    tools = strict_tools(*shape)
    judge = Judge(chat(tools=tools), engine, generated_tokenizer())
    name, parameters = tools[-1]["function"].values()
    arguments = dict.fromkeys(parameters["properties"], "x")
    assert judge.accepts(turn(call(name, arguments)))
    backwards = judge.accepts(turn(call(name, dict(reversed(arguments.items())))))
    assert backwards != ((name, "required") in {(r.tool, r.keyword) for r in judge.relaxations})
    del arguments[parameters["required"][0]]
    assert not judge.accepts(turn(call(name, arguments)))


def test_the_width_does_not_depend_on_what_was_written_before():
    tools = strict_tools(70, 8, 10)
    clear_caches()
    for one in tools:
        compile_request(chat(tools=[one])).emit("gbnf")
    after_others = compile_request(chat(tools=tools)).emit("gbnf")
    clear_caches()
    assert compile_request(chat(tools=tools)).emit("gbnf") == after_others


def test_too_many_strings_together_are_loosened_and_listed():
    tools = [tool(f"t{n}", members(a=STRING | {"maxLength": 3000 + n})) for n in range(600)]
    grammar = compile_request(chat(tools=tools))
    assert ("t599", "maxLength", "admits_invalid") in {
        (r.tool, r.keyword, r.effect) for r in grammar.relaxations
    }


def test_a_regex_is_refused_before_it_is_written():
    links = [{"$ref": f"#/$defs/d{n + 1}"} for n in range(8)]
    levels = {
        f"d{n}": members("abcdef", **dict.fromkeys("abcdef", to)) for n, to in enumerate(links)
    }
    grammar = compile_request(
        answer_request({"$ref": "#/$defs/d0", "$defs": levels | {"d8": STRING}})
    )
    tracemalloc.start()
    try:
        with pytest.raises(RequestError, match="too large"):
            grammar.emit("regex")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def one_string(**keywords):
    return tool_request(members(a=STRING | keywords))


# The most characters in "ebnf", "lark", "gbnf" and "regex": about a tenth over today's.
SIZES = {
    "example": (EXAMPLE, (21100, 6400, 13200, 14300)),
    "any object": (chat(response_format={"type": "json_object"}), (7500, 4000, 8900, 51600)),
    "bounded": (one_string(maxLength=500), (28800, 2300, 11200, 600)),
    "uri": (one_string(format="uri"), (6600, 3100, 8200, 1700)),
    "eight required": (chat(tools=strict_tools(1, 8, 8)), (33100, 4000, 62400, 3700)),
    "open": (
        tool_request(members(name=STRING) | {"additionalProperties": INTEGER}),
        (8600, 2700, 7900, 5300),
    ),
}


@pytest.mark.parametrize("name", SIZES)
def test_grammars_do_not_grow(name):
    request, limits = SIZES[name]
    grammar = compile_request(request)
    for target, limit in zip(("ebnf", "lark", "gbnf", "regex"), limits, strict=True):
        assert len(grammar.emit(target)) <= limit, target


@pytest.mark.parametrize("engine", TARGETS)
def test_printable_characters_stand_as_themselves(engine):
    odd = "é,中/^]-[\\&~|"
    schema = members(a={"enum": [odd]}, b=STRING | {"pattern": f"^[{re.escape(odd)}]+$"})
    judge = Judge(tool_request(schema), engine)
    text = judge.grammar.emit(TARGETS[engine])
    escaped = {chr(int(digits, 16)) for digits in re.findall(r"\\u([0-9a-f]{4})", text)}
    assert "中" in text and not [c for c in escaped if c.isprintable() and c not in "-^"]
    assert judge.accepts(turn(call("f", {"a": odd, "b": odd})))
    assert not any(judge.accepts(turn(call("f", {"b": other}))) for other in ".+_a")


def test_long_constants_that_share_their_ends():
    first, second, other = ("x" * 3000 + digit + "y" * 3000 for digit in "123")
    judge = Judge(answer_request({"enum": [first, second]}))
    assert judge.accepts(turn(response=f'"{second}"'))
    assert not judge.accepts(turn(response=f'"{other}"'))
    # xgrammar takes quadratic time on what two alternatives of one rule share.
    assert max(line.count("x" * 1000) for line in judge.grammar.emit("ebnf").splitlines()) <= 3
