"""One table of accepted and rejected turns, on every engine."""

import itertools

import pytest

from tests.engines import ENGINES, Judge
from tests.turns import (
    CLOSE,
    END,
    FIND,
    INTEGER,
    OPEN,
    SEP,
    STRING,
    TOOLS,
    Marker,
    answer_format,
    argument,
    call,
    chat,
    element,
    end,
    members,
    raw_argument,
    start,
    tool,
    tool_request,
    turn,
)
from xtml_grammar import validate

AUTO = chat(tools=TOOLS)
FOUND = call("find", {"query": "cats"})
COUNT = answer_format(members(["n"], n=INTEGER, note=STRING))
LATE = {"role": "system", "tools": [tool("late", members(["a"], a=INTEGER))]}
ODD = chat(
    tools=[tool('x"&<y 名', members(['a"&b'], **{'a"&b': STRING, "": INTEGER, "größe": INTEGER}))]
)


def find(*arguments):
    return turn(call("find", [segment for one in arguments for segment in one]))


QUERY = argument("query", "cats")
TABLE = {
    "auto": (
        AUTO,
        [
            turn(think="", response="x"),
            turn(think="a < b <", response="naïve 🙂 你好\n"),
            turn(FOUND, response="On it."),
            turn(FOUND, call("now", index=2), call("now", index=17)),
            find(argument("limit", 50), QUERY, argument("tag", None)),
            find(QUERY, argument("tag", "null"), argument("globs", ["a", "b"])),
            find(argument("globs", ["a", '\n"\\é'], compact=True), argument("query", "")),
            find(QUERY, raw_argument("globs", "array", '["\\u00e9\\ud83d\\ude42\\/"]')),
            find(argument("query", '\n if a < b: print("\\n") &amp;')),
        ],
        [
            turn(),
            turn(call("drop")),
            turn(call("now", index=0)),
            turn(call("now", {"a": 1})),
            find(),
            find(QUERY, QUERY),
            find(QUERY, argument("other", 1)),
            find(QUERY, argument("limit", 51)),
            find(QUERY, argument("limit", 1.5)),
            find(QUERY, argument("limit", "3")),
            find(QUERY, raw_argument("limit", "integer", "3")),
            find(QUERY, raw_argument("limit", "number", " 3")),
            find(QUERY, raw_argument("tag", "null", "cats")),
            find(QUERY, raw_argument("globs", "array", '["a",  "b"]')),
            find(QUERY, raw_argument("globs", "array", '["\\ud83d"]')),
            find(QUERY, raw_argument("globs", "array", '["a\nb"]')),
            find(element("json", '{"query": "cats"}', type="object")),
            ["Blue.", *end("response"), *end("message"), END],
            ["Hm.", *end("think"), *end("message"), END],
            [*turn()[:-4], *element("tools"), *end("message"), END],
            ["Hm.", END],
        ],
    ),
    "markers": (
        AUTO,
        [],
        [
            *(
                turn(think=["a", marker], response="x")
                for marker in (OPEN, SEP, END, Marker("[PAD]"))
            ),
            *(turn(response=f"a {marker} b") for marker in (OPEN, CLOSE, SEP, END)),
            *(
                find(QUERY, raw_argument("globs", "array", '["', m, '"]'))
                for m in (SEP, END, str(OPEN))
            ),
            [str(CLOSE), *turn(think="", response="x")[2:]],
            [*turn(response="x")[:-2], str(SEP), END],
        ],
    ),
    "required": (AUTO | {"tool_choice": "required"}, [turn(FOUND)], [turn(response="No.")]),
    "none": (
        AUTO | {"tool_choice": "none"},
        [turn(response="<b")],
        [turn(), turn(FOUND, response="x")],
    ),
    "named": (
        AUTO | {"tool_choice": {"type": "function", "function": {"name": "now"}}},
        [turn(call("now"))],
        [turn(FOUND), turn(response="x")],
    ),
    "one call": (AUTO | {"parallel_tool_calls": False}, [turn(FOUND)], [turn(FOUND, FOUND)]),
    "no tools": (chat(), [turn(response="x")], [turn(FOUND)]),
    "thinking off": (
        AUTO | {"thinking": {"type": "disabled"}},
        [turn(FOUND, think=None)],
        [turn(FOUND)],
    ),
    "late tools": (
        {"messages": [*chat()["messages"], LATE], "tools": TOOLS},
        [turn(call("late", {"a": -3}), FOUND)],
        [turn(call("late"))],
    ),
    "not strict": (
        chat(tools=[tool("find", FIND, strict=False)]),
        [find(), find(argument('a<b"&', {"x": [1.5e-07]}), argument("", True))],
        [find(raw_argument("a", "number", "x"))],
    ),
    "odd names": (
        ODD,
        [turn(call('x"&<y 名', {"größe": 1, 'a"&b': "v", "": 2}))],
        [turn(call('x"&<y 名', {"": 2}))],
    ),
    "json object": (
        chat(response_format={"type": "json_object"}),
        [turn(response='{"a": [1, null],"b":{}}')],
        [turn(response="[]"), turn(response=""), turn(response='{"a": 01}'), turn(response="{} ")],
    ),
    "answer or calls": (
        AUTO | {"response_format": COUNT},
        [turn(response='{"note":"","n": 1}'), turn(FOUND), turn(FOUND, response='{"n":1}')],
        [
            turn(),
            turn(response="{}"),
            turn(FOUND, response="On it."),
            turn(response='{"n":1,"n":1}'),
        ],
    ),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", TABLE)
def test_table(name, engine):
    request, accepted, rejected = TABLE[name]
    judge = Judge(request, engine)
    assert [one for one in accepted if not judge.accepts(one)] == []
    assert [one for one in rejected if judge.accepts(one)] == []


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance"])
@pytest.mark.parametrize("name", TABLE)
def test_table_on_k3_with_tags_as_ids_and_as_text(name, engine, k3):
    request, accepted, rejected = TABLE[name]
    has_k3_ids = k3.marker_ids()[0] == 163587
    # Without ids, llguidance forces the tokens of a tag's joined text, which differ for odd names.
    can_be_bare = has_k3_ids and (name, engine) != ("odd names", "llguidance")
    for bare in (False, True) if can_be_bare else (False,):
        judge = Judge(request, engine, k3, bare=bare)
        assert [one for one in accepted if not judge.accepts(one)] == []
        assert [one for one in rejected if judge.accepts(one)] == []


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["auto", "odd names", "answer or calls", "json object"])
def test_turns_sampled_on_one_engine_validate_and_pass_on_the_others(name, engine, tokenizer):
    request = TABLE[name][0]
    samples = Judge(request, engine).samples(6)
    problems = [validate(ids, request, tokenizer=tokenizer) for ids in samples]
    assert {p.code for found in problems for p in found} <= {"repeated_argument", "repeated_key"}
    valid = [ids for ids, found in zip(samples, problems, strict=True) if not found]
    assert valid
    for other in ("xgrammar", "llguidance", "llamacpp"):
        assert all(map(Judge(request, other).accepts_ids, valid)), other


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance", "llamacpp"])
def test_text_may_hold_anything_short_of_a_marker(engine):
    judge = Judge(AUTO, engine)
    for marker in (OPEN, CLOSE, SEP, END):
        for cut, tail in itertools.product(range(1, len(marker)), ("", "x", "<", "e<|", "é")):
            words = marker[:cut] + tail
            assert judge.accepts(
                turn(call("find", {"query": words, "globs": [words]}), think=words)
            )
        assert not judge.accepts(turn(think=f"<<|o{marker}", response="x"))


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance", "llamacpp"])
def test_six_arguments_come_in_every_order_and_only_once(engine):
    keys = "abcdef"
    judge = Judge(tool_request(members("ad", **dict.fromkeys(keys, INTEGER))), engine)
    assert judge.relaxations == []
    orders = [order for size in range(7) for order in itertools.permutations(keys, size)]
    for order in orders[::23]:
        assert judge.accepts(turn(call("f", dict.fromkeys(order, 1)))) == ({"a", "d"} <= set(order))
    for key in keys:
        assert not judge.accepts(
            turn(call("f", [s for k in f"{key}ad{key}" for s in argument(k, 1)]))
        )


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance"])
def test_spelled_markers_can_be_lifted_for_callers_that_parse_ids(engine):
    judge = Judge(AUTO, engine, spelled_markers=True)
    assert judge.accepts(
        turn(call("find", {"query": f"{CLOSE}x"}), think=f"{OPEN}", response=f"{END}")
    )
    assert not judge.accepts(turn(think=["a", SEP], response="x"))
    assert not judge.accepts(turn(think=["a", Marker("[PAD]")], response="x"))


@pytest.mark.parametrize("spelled", [False, True])
@pytest.mark.parametrize("engine", ENGINES)
def test_only_calls_can_follow_a_blank_response(engine, spelled):
    judge = Judge(AUTO, engine, spelled_markers=spelled)
    for blank in ("", " ", "\n\n\t"):
        assert not judge.accepts(turn(response=blank))
        assert judge.accepts(turn(call("now"), response=blank))
        for text in ("a", "é <", "<b>"):
            assert judge.accepts(turn(response=blank + text + blank))
    assert spelled or not judge.accepts(turn(response="\u3000"))
    assert not judge.accepts_ids([0xFF])


@pytest.mark.parametrize("engine", ENGINES)
def test_thinking_budget_is_counted_or_listed(engine):
    judge = Judge(chat(), engine, thinking_budget=8)
    counts = engine in ("xgrammar", "llguidance")
    assert ("thinking_budget" in judge.relaxed("admits_invalid")) != counts
    assert judge.accepts(turn(think="1234567", response="x" * 20))
    assert judge.accepts(turn(think="", response="x"))
    cursor, tokens = judge.cursor(), 0
    while tokens < 20 and cursor.bitmask()[ord("a") // 8] >> ord("a") % 8 & 1:
        tokens += cursor.accept(ord("a"))
    assert tokens == (8 if counts else 20)


def test_other_options():
    after_think = Judge(AUTO, start="after_think")
    assert after_think.accepts([*start("response"), *turn(FOUND, think=None)])
    assert not after_think.accepts(turn(FOUND))
    numbered = Judge(AUTO, exact_index=True)
    assert numbered.accepts(turn(FOUND, call("now", index=2)))
    assert not numbered.accepts(turn(FOUND, call("now", index=1)))
    assert Judge(TABLE["none"][0], allow_empty_response=True).accepts(turn())
    both = TABLE["answer or calls"][0]
    assert Judge(both, response_beside_calls="text").accepts(turn(FOUND, response="On it."))
    assert not Judge(both, response_beside_calls="json").accepts(turn(FOUND))
    assert Judge(AUTO, strict=False).accepts(find())
    assert not Judge(TABLE["not strict"][0], strict=True).accepts(find())
    assert not Judge(chat(), thinking_budget=0).accepts(turn(think="a", response="x"))


@pytest.mark.parametrize("choice", ["auto", "none", "required", "now"])
@pytest.mark.parametrize("answer", [None, {"type": "json_object"}, COUNT])
def test_every_combination_admits_what_validates(choice, answer):
    named = {"type": "function", "function": {"name": choice}}
    for parallel, think in itertools.product((True, False), ("Hm.", None)):
        request = AUTO | {
            "tool_choice": named if choice == "now" else choice,
            "parallel_tool_calls": parallel,
            "response_format": answer,
            "thinking": {"type": "enabled" if think else "disabled"},
        }
        judge = Judge(request)
        calls = ([], [FOUND], [call("now")], [call("now"), call("now", index=2)])
        for made, response in itertools.product(calls, ("", "Hi", "{}", '{"n": 1}')):
            output = turn(*made, think=think, response=response)
            is_barred = not made and not response
            assert judge.accepts(output) == (
                not validate("".join(output), request) and not is_barred
            )
