from html.parser import HTMLParser

import pytest

from tests.compiler.test_keywords import CASES, ROOT_CASES
from tests.turns import OPEN, TOOLS, answer_request, call, chat, members, text, tool, turn
from xtml_grammar import compile_request, explain, parse, render, validate

ATTACK = '"><script>alert(1)</script><img src=x onerror=alert(1)>'
REQUEST = chat(
    tools=[tool(ATTACK, members([ATTACK], **{ATTACK: {"enum": [ATTACK], "pattern": "(" + ATTACK}}))]
)
OUTPUT = text(turn(call(ATTACK, {ATTACK: ATTACK + "!"}), think=ATTACK))


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.pieces, self.kind = set(), [], None
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}
        self.kind = dict(attributes).get("class")

    def handle_data(self, data):
        self.pieces.append((self.kind, data))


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
    assert "alert(1)" in "".join(data for _, data in page.pieces)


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


def test_explain_says_where_and_why(k3):
    output = text(turn(call("find", {"query": "cats", "limit": 99})))
    found = explain(output, chat(tools=TOOLS), tokenizer=k3)
    assert not found.is_accepted and [step.accepted for step in found.steps[-2:]] == [True, False]
    assert output[found.position] == "9" and found.problem.pointer == "/limit"
    assert explain(output.replace("99", "9"), chat(tools=TOOLS), tokenizer=k3).is_accepted
    assert "not finished" in explain("Hm", chat()).verdict
