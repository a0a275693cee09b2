"""Custom tools' grammars on the real engines, with Lark and `re` as the judges."""

import itertools
import json
import random
import re

import lark
import pytest

from tests.engines import CONTEXT_FREE, ENGINES, Judge
from tests.staged import walking
from tests.turns import call, turn
from xtml_grammar import RequestError, compile_request, parse
from xtml_grammar.compiler.custom_matching import input_fault
from xtml_grammar.request import read_request

# In the manner of Codex's patch tool.
PATCH = r"""
start: "*** Begin Patch" LF file+ "*** End Patch" LF?
file: added | deleted | updated
added: "*** Add File: " path LF ("+" /(.*)/ LF)+
deleted: "*** Delete File: " path LF
updated: "*** Update File: " path LF edit* -> update
edit: ("@@" | "@@ " /(.+)/) LF | ("+" | "-" | " ") /(.*)/ LF
path: /(.+)/
%import common.LF
"""
ARITHMETIC = """
?start: sum
?sum: product | sum "+" product
?product: atom | product "*" atom
?atom: INT | "(" sum ")"
%import common.INT
%ignore " "
"""


def custom(definition, syntax="lark"):
    format = {"type": "grammar", "syntax": syntax, "definition": definition}
    tools = [{"type": "custom", "name": "run", "format": format}]
    return {"input": "Go.", "tools": tools, "tool_choice": "required"}


def written(text):
    return turn(call("run", {"input": text}))


def fits(request, text):
    fault = input_fault(read_request(request).tools["run"], text)
    assert fault is None or fault.checked, fault
    return fault is None


def lark_judge(definition):
    parser = lark.Lark(definition, lexer="dynamic_complete")

    def accepts(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    return accepts


def words(alphabet, longest):
    lengths = range(longest + 1)
    return ["".join(w) for n in lengths for w in itertools.product(alphabet, repeat=n)]


@pytest.mark.parametrize("engine", CONTEXT_FREE)
def test_a_patch_grammar_is_enforced(engine):
    request = custom(PATCH)
    judge = Judge(request, engine)
    assert not judge.relaxed("admits_invalid")
    good = "*** Begin Patch\n*** Update File: é.py\n@@ def f():\n-a < b\r\n+\n*** End Patch"
    for text, is_valid in [
        (good, True),
        (good + "\n", True),
        (good + "\n\n", False),
        (good.replace("-a", "a"), False),
        ("*** Begin Patch\n*** Add File: a\n*** End Patch", False),
        ("", False),
    ]:
        assert judge.accepts(written(text)) == fits(request, text) == is_valid, text
    assert not judge.accepts(turn(call("run", {})))
    assert not judge.accepts(turn(call("run", {"input": good, "more": ""})))
    assert not judge.accepts(written(good.replace("a < b", "<|close|>")))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("pattern", [r"a\d{1,2}", r"^(?P<x>a|1)+?$", r"(?i)A.", r"a|11", r"(?s)a."])
def test_a_regex_matches_the_whole_input_as_in_python(pattern, engine):
    request = custom(pattern, "regex")
    judge = Judge(request, engine)
    for text in [*words("a1", 3), "a\r", "a\n1", "a٣", "A1", "ba1"]:
        is_valid = re.fullmatch(pattern, text) is not None
        assert judge.accepts(written(text)) == fits(request, text) == is_valid, text


LOOPS = [
    'start: "a" | start "," "a"',
    'start: "a" ("," start)?',
    'start: list\nlist: longer | "a"\nlonger: list "," "a"',
    'start: "a"~1..2 [","]\n%ignore "("',
]
NESTED = [
    'start: "(" start* ")" | "a"',
    'start: start "," start | "(" start ")" | "a"',
    'start: item ("," item)*\nitem: /a+/ | "(" [start] ")"',
    'start: ("(" start ")" start)?',
    'start: (part?)*\npart: "(" start ")"',
    'start: ("a"* part*)+\npart: "(" start ")"',
    'start: part+\npart: /a+/ | "," | "(" start? ")"',
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("definition", LOOPS)
def test_recursion_at_an_end_of_a_rule_is_regular(definition, engine):
    judge, oracle = Judge(custom(definition), engine), lark_judge(definition)
    assert "format" not in {relaxation.keyword for relaxation in judge.relaxations}
    for text in [*words("a,(", 3), "a," * 30 + "a"]:
        assert judge.accepts(written(text)) == oracle(text), text


@pytest.mark.parametrize("engine", CONTEXT_FREE)
@pytest.mark.parametrize("definition", NESTED)
def test_nested_grammars_are_rules(definition, engine):
    judge, oracle = Judge(custom(definition), engine), lark_judge(definition)
    assert not judge.relaxations
    for text in [*words("a()", 3), "a,a", "(a,a)", "()()", "(()", "(" * 12 + "a" + ")" * 12]:
        assert judge.accepts(written(text)) == oracle(text), text


WORD = "\nWORD: /[a-z]+/"
NUMBERS = "\n%import common.INT\n%import common.NUMBER"


@pytest.mark.parametrize(
    ("definition", "text", "effect"),
    [
        ('start: WORD "s" | "(" start ")"' + WORD, "(cats)", "admits_invalid"),
        ('start: INT ".." INT | NUMBER | "(" start ")"' + NUMBERS, "(1..2)", "admits_invalid"),
        ('start: WORD WORD | "(" start ")"' + WORD, "(ab)", "admits_invalid"),
        ('start: "a" "b" "d" | "abc" | "(" start ")"', "(abd)", "admits_invalid"),
        ('start: WORD "s" | "(" start ")"\n%ignore " "' + WORD, "(cat s)", "blocks_valid"),
        ('start: "<a>" (/[^<]+/ | start)* "</a>"', "<a>x y<a>z</a></a>", None),
        ('start: (WORD | "(" start ")")+' + WORD, "ab(c)d", None),
    ],
)
def test_an_input_can_end_where_a_lexer_would_overrun_a_terminal(definition, text, effect):
    for engine in CONTEXT_FREE:
        judge = Judge(custom(definition), engine)
        assert judge.accepts(written(text))
        expected = [("run", "format", effect)] if effect and engine == "llguidance" else []
        assert [(r.tool, r.keyword, r.effect) for r in judge.relaxations] == expected
        assert judge.accepts(written("((")) == ("admits_invalid" in str(expected))


@pytest.mark.parametrize("seed", range(40))
def test_llguidance_follows_a_grammar_unless_that_is_listed(seed):
    rng = random.Random(seed)
    symbols = ['"a"', '"b"', '"ab"', '"ba"', "/a+/", "/b+/", "/ab?/", "/b*a/", '"(" start ")"']

    def alternative():
        items = rng.choices(symbols, k=rng.randint(1, 2))
        return f"({rng.choice([' ', ' | ']).join(items)}){rng.choice(['', '', '?', '*', '+'])}"

    definition = f'start: "(" start ")" | "b" | {alternative()} {alternative()}'
    request = custom(definition + rng.choice(["", '\n%ignore " "']))
    judge = Judge(request, "llguidance")
    for text in words("ab", 4) + [f"({word})" for word in words("ab ", 2)]:
        if judge.accepts(written(text)) != (is_valid := fits(request, text)):
            assert judge.relaxed("blocks_valid" if is_valid else "admits_invalid"), text


@pytest.mark.parametrize("definition", LOOPS + NESTED)
def test_the_checker_agrees_with_lark(definition):
    request, oracle = custom(definition), lark_judge(definition)
    for text in words("a,()", 4):
        assert fits(request, text) == oracle(text), text


@pytest.mark.parametrize("engine", ENGINES)
def test_samples_of_a_recursive_grammar_parse_in_lark(engine):
    request, oracle = custom(ARITHMETIC), lark_judge(ARITHMETIC)
    judge = Judge(request | {"parallel_tool_calls": False}, engine)
    assert not judge.relaxed("admits_invalid")
    assert judge.accepts(written(" 12 * (3+4) "))
    assert not judge.accepts(written("1 2"))
    for ids in judge.samples(4):
        (found,) = parse(ids, request, tokenizer=judge.tokenizer).calls
        assert oracle(json.loads(found.arguments)["input"])


@pytest.mark.parametrize("engine", CONTEXT_FREE)
def test_no_terminal_of_a_recursive_grammar_spells_a_marker(engine):
    definition = 'start: "[" start* "]" | ESCAPED_STRING\n%import common.ESCAPED_STRING'
    judge = Judge(custom(definition), engine)
    assert judge.relaxed("blocks_valid") == {"format"} and not judge.relaxed("admits_invalid")
    assert judge.accepts(written('[["a \\" < | é"]""]'))
    assert not judge.accepts(written('["a"b"]'))
    assert not judge.accepts(written('["<|sep|>"]'))


@pytest.mark.parametrize(
    ("definition", "syntax", "reason"),
    [
        (r"(a)\1", "regex", "backreference"),
        ("a)(b", "regex", "unmatched"),
        ("[a-z&&[^b]]", "regex", "operation on classes"),
        ("start: missing", "lark", "missing"),
        ('begin: "a"', "lark", "start"),
        ('start: %json {"type": "object"}', "lark", "can't be read"),
        ("start: A\n\f%import .other.A", "lark", "directive"),
        ('start: /a.*?b/ "c"', "lark", "lazy"),
        ('start: "(" start ")" | "a" | loop\nloop: "[" loop "]"', "lark", "never ends"),
        ('start: "(" start ")" | start "<" start | "|"', "lark", "may spell <|"),
        ('start: "x"? start "y" | "z"', "lark", "back to itself"),
        (
            "start: r0\n" + "".join(f"r{n}: r{n + 1} r{n + 1}\n" for n in range(40)) + 'r40: "a"',
            "lark",
            "too large",
        ),
    ],
)
def test_what_cannot_be_enforced_is_listed(definition, syntax, reason):
    request = custom(definition, syntax)
    judge = Judge(request)
    (relaxation,) = judge.relaxations
    assert (relaxation.tool, relaxation.keyword) == ("run", "format")
    assert relaxation.effect == "admits_invalid" and reason in relaxation.reason
    assert judge.accepts(written("anything"))
    assert input_fault(read_request(request).tools["run"], "anything") is not None
    with pytest.raises(RequestError, match="format"):
        compile_request(request, exact=True)


def test_long_inputs_are_checked():
    patch = "*** Begin Patch\n*** Add File: a\n" + "+a line of text\n" * 10_000 + "*** End Patch"
    assert fits(custom(PATCH), patch)
    assert fits(custom(ARITHMETIC), "+".join(["(1 * 23)"] * 1000))
    assert not fits(custom("(a+)+b", "regex"), "a" * 10_000)


def test_an_operator_can_turn_the_format_off():
    assert Judge(custom("a", "regex"), strict=False).accepts(written("b"))


@pytest.mark.parametrize("engine", walking.ENGINES)
@pytest.mark.parametrize(
    ("definition", "good", "bad"),
    [
        (PATCH, "*** Begin Patch\n*** Add File: é\n+a < b\n*** End Patch", "*** Begin Patch\nx"),
        (ARITHMETIC, "(1 + 23) * 4", "(1 + 23"),
        (NESTED[3], "", ")"),
    ],
    ids=["patch", "arithmetic", "empty"],
)
def test_the_staged_matcher_enforces_a_format(definition, good, bad, engine):
    request = custom(definition)
    assert walking.admits(request, written(good), engine=engine)
    relaxations = walking.start(request, engine=engine).relaxations
    is_exact = all(relaxation.effect == "blocks_valid" for relaxation in relaxations)
    assert is_exact or engine == "outlines"
    assert walking.admits(request, written(bad), engine=engine) != is_exact


def test_the_staged_matcher_lets_a_patch_hold_the_start_of_a_marker():
    patch = "*** Begin Patch\n*** Add File: a.elm\n+f <| x\n*** End Patch"
    assert walking.admits(custom(PATCH), written(patch))
