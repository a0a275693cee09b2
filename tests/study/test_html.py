import pytest

from tests.compiler.test_keywords import CASES, ROOT_CASES
from tests.study.pages import Page
from tests.turns import (
    CLOSE,
    OPEN,
    SEP,
    TOOLS,
    answer_request,
    call,
    chat,
    members,
    text,
    tool,
    turn,
)
from xtml_grammar import compile_request, explain, parse, render, validate

ATTACK = '"><script>alert(1)</script><img src=x onerror=alert(1)>'
REQUEST = chat(
    tools=[tool(ATTACK, members([ATTACK], **{ATTACK: {"enum": [ATTACK], "pattern": "(" + ATTACK}}))]
)
OUTPUT = text(turn(call(ATTACK, {ATTACK: ATTACK + "!"}), think=ATTACK))


@pytest.mark.parametrize(
    "show",
    [
        lambda: render(REQUEST),
        lambda: compile_request(REQUEST),
        *(lambda f=f: f(OUTPUT, REQUEST) for f in (parse, validate, explain)),
    ],
)
def test_users_text_is_escaped(show):
    page = Page(show())
    assert page.tags.isdisjoint({"script", "img", "onerror"})
    assert "alert(1)" in page.text


def test_channels_and_markers_have_their_colours():
    pieces = Page(
        parse(text(turn(call("find", {"query": "cats"}), response="Hi")), chat(tools=TOOLS))
    ).pieces
    assert {
        ("reasoning_content", "Hm."),
        ("content", "Hi"),
        ("tool_calls", "cats"),
        ("marker", OPEN),
    } <= set(pieces)
    assert ("other", OPEN) in Page(
        render({"messages": [{"role": "user", "content": str(OPEN)}]})
    ).pieces


def test_a_fault_is_marked_in_place():
    pieces = Page(
        validate(text(turn(call("find", {"query": "", "limit": 99}))), chat(tools=TOOLS))
    ).pieces
    assert pieces[pieces.index(("fault", "1")) + 1] == ("tool_calls", "99")


def test_every_kind_of_schema_has_diagrams():
    for schema, _, _ in [*CASES, ROOT_CASES[0]]:
        assert (
            "svg"
            in Page(
                compile_request(
                    answer_request(schema, tools=[tool("f", members(x={"$id": "urn:x", **schema}))])
                )
            ).tags
        )


def test_a_turn_is_indented_by_tag_and_gains_no_text():
    output = text(turn(call("find", {"query": "cats"}), response="Hi"))
    lines = Page(parse(output, chat(tools=TOOLS))).lines
    assert "".join(line for _, line in lines) == output
    assert [depth for depth, _ in lines] == [1, 1, 1, 2, 3, 2, 1, 0]
    assert lines[4][1].endswith('type="string"<|sep|>cats<|close|>argument<|sep|>')


def test_an_explanation_is_indented_as_a_turn_is(k3):
    output = text(turn(call("find", {"query": "cats"}), response="Hi"))
    explained = explain(output, TOOLS, tokenizer=k3, engine="staged")
    assert Page(explained).lines == Page(parse(output, TOOLS)).lines


def test_a_broken_turn_keeps_its_text_and_its_markers_whole():
    output = "Hm<|close|>tools<|sep|>" + "<|open|>call<|sep|>" * 50 + "<|close|>"
    page = Page(parse(output, chat(tools=TOOLS)))
    assert {data for kind, data in page.pieces if kind == "marker"} == {OPEN, CLOSE, SEP}
    assert max(depth for depth, _ in page.lines) <= 8


def test_diagrams_show_constraints():
    drawn = compile_request(chat(tools=TOOLS))._repr_html_().split("<details>")[0]
    assert "an integer from 1 to 50" in drawn and "in any order" in drawn
