"""What a definition may say, and how each refusal tells its author where and what to change."""

import re
from pathlib import Path

import pytest

from tests.engines import ENGINES, Judge
from tests.format.edits import HONOURED, REFUSED, SOURCE, edited, notes
from tests.turns import END, TOOLS, Marker, answer_request, call, chat, element, end, start, turn
from xtml_grammar import (
    DefinitionError,
    RequestError,
    SetupError,
    chat_template,
    compile_request,
    load_format,
    parse,
    render,
)

RELEASED = Path(__file__).parent / "released"
NO_THINKING = {"thinking": {"type": "disabled"}}


@pytest.fixture
def load(tmp_path):
    def load(*changes, source=SOURCE):
        (path := tmp_path / "edited.lark").write_text(edited(*changes, source=source))
        return load_format(path)

    return load


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: f"{case[0]}-{case[1]}")
def test_a_refusal_gives_the_line_and_what_is_allowed(case, load):
    rule, advice, *changes = case
    with pytest.raises(DefinitionError) as refusal:
        load(*changes)
    assert refusal.value.field == rule
    assert advice in refusal.value.reason
    number = int(re.match(r"line (\d+): ", refusal.value.reason)[1])
    line = edited(*changes).splitlines()[number - 1]
    assert line not in SOURCE.splitlines() if rule == "syntax" else re.match(rf"{rule}\b", line)


def test_the_first_release_still_loads():
    released = load_format(RELEASED / "xtml.lark", RELEASED / "k3.toml")
    request = chat(tools=TOOLS, tool_choice="required")
    assert render(request, format=released).segments == render(request).segments
    assert compile_request(request, format=released).emit("gbnf") == compile_request(request).emit(
        "gbnf"
    )


def test_the_first_releases_added_channel_still_loads():
    format = load_format(RELEASED / "notes.lark")
    assert parse("<|open|>notes<|sep|>Brief", format=format).message["summary"] == "Brief"
    output = [*turn(response="Hi")[:-4], *element("notes", "Brief"), *end("message"), END]
    assert Judge(chat(), format=format).accepts(output)


@pytest.mark.parametrize(
    ("body", "field"), [("summary", "summary"), ("summary?", "summary"), ('("-" summary)', "notes")]
)
def test_a_single_rule_names_a_channels_field(body, field, load):
    format = load(*notes(body), "summary: TEXT")
    assert parse("<|open|>notes<|sep|>-x", format=format).message[field] == "-x"


def test_a_file_as_an_editor_saves_it(tmp_path):
    (path := tmp_path / "saved.lark").write_bytes(
        b"\xef\xbb\xbf" + SOURCE.rstrip().replace("\n", "\r\n").encode()
    )
    assert chat_template(load_format(path)) == chat_template()


@pytest.mark.parametrize("content", [b"", b"\xff\xfe", b"start: " + b"(" * 5000, b"x" * 200_000])
def test_a_file_that_is_no_definition(content, tmp_path):
    (path := tmp_path / "other.lark").write_bytes(content)
    with pytest.raises(DefinitionError):
        load_format(path)


def test_rules_that_double_with_each_line_are_refused(load):
    doubling = [f"r{n}: r{n + 1} r{n + 1}" for n in range(40)]
    with pytest.raises(DefinitionError, match="too large"):
        load(*notes("r0"), *doubling, 'r40: "a"')


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance", "outlines"])
def test_a_marker_can_be_renamed_and_keep_its_id(engine, tmp_path):
    (definition := tmp_path / "gap.lark").write_text(edited(('"<|sep|>"', '"<|gap|>"')))
    profile = tmp_path / "gap.toml"
    profile.write_text('extends = "k3"\n[control_tokens]\n"<|gap|>" = 163589\n')
    format = load_format(definition, profile)
    assert "<|sep|>" not in format.profile.control_tokens
    assert "<[163589]>" in compile_request(chat(), format=format).emit("lark")
    output = [Marker("<|gap|>") if s == "<|sep|>" else s for s in turn(call("now"))]
    assert not parse("".join(output), chat(tools=TOOLS), format=format).problems
    assert Judge(chat(tools=TOOLS), engine, format=format).accepts(output)


def test_a_definition_is_a_path():
    with pytest.raises(SetupError, match="definition"):
        load_format(3)


@pytest.mark.parametrize(
    "regex", [r"\d+", r"\w\W?", r"[^\s,]+", ".", "(?s:.)", "(?i:straße|k)", r"[\d\D]", "a{,2}b"]
)
def test_a_regex_means_what_it_means_to_python(regex, load):
    body = load(*notes(f"/{regex}/")).channel("notes").body
    texts = ["7", "٣", "é", "é!", " ", "\x1c", "\r", "\n", "K", "\u212a", "STRAßE", "aab", "b", ""]
    assert [body.admits(t) for t in texts] == [bool(re.fullmatch(regex, t)) for t in texts]


@pytest.mark.parametrize(
    ("edit", "request_", "field"),
    [
        ("required calls", chat(), "tool_choice"),
        ("required calls", chat(tools=TOOLS, tool_choice="none"), "tool_choice"),
        ("required reasoning", chat(**NO_THINKING), "thinking"),
        ("a response of literals", answer_request({}), "response_format"),
        ("reasoning as a regex", chat(thinking_token_budget=9), "thinking_budget"),
        ("non-empty reasoning", chat(thinking_token_budget=0), "thinking_budget"),
        (
            "two calls or more",
            chat(tools=TOOLS, tool_choice="required", parallel_tool_calls=False),
            "parallel_tool_calls",
        ),
        (
            "a response of literals",
            {"messages": [{"role": "assistant", "content": "x", "partial": True}]},
            "messages",
        ),
    ],
)
def test_a_request_that_the_definition_rules_out(edit, request_, field, load):
    with pytest.raises(RequestError) as refusal:
        compile_request(request_, format=load(*HONOURED[edit]))
    assert refusal.value.field == field


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("written", "rest"), [("h", "igh"), ("low", "")])
def test_a_continued_body_gets_only_its_endings(written, rest, engine, load):
    format = load(*HONOURED["a response of literals"])
    request = {"messages": [{"role": "assistant", "content": written, "partial": True}]}
    judge = Judge(request, engine, format=format)
    assert render(request, format=format).text.endswith("<|sep|>" + written)
    for text in ("", "igh", "ig", "high", "low"):
        output = turn(think=None, response=text)
        assert judge.accepts(output) == (text == rest)
        assert (not parse("".join(output), request, format=format).problems) == (text == rest)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_budget_on_reasoning_that_must_not_be_empty(engine, load):
    judge = Judge(chat(), engine, format=load(*HONOURED["non-empty reasoning"]), thinking_budget=9)
    assert judge.accepts(turn(think="a", response="b"))
    assert not judge.accepts(turn(think="", response="b"))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_free_key_under_another_quote(engine, load):
    format = load(*HONOURED["single quotes"])
    loose = [{"type": "function", "function": {"name": "f", "parameters": {}, "strict": False}}]
    output = turn(call("f", {"any": "x", "more": 1}))
    requoted = [{'="': "='", '"': "'"}.get(segment, segment) for segment in output]
    assert Judge(chat(tools=loose), engine, format=format).accepts(requoted)


def test_an_optional_response_is_still_opened_with_thinking_off(load):
    format = load(*HONOURED["an optional response"])
    asked = chat(tools=TOOLS, **NO_THINKING)
    message = parse("".join(turn(call("now"), think=None)), asked, format=format).message
    prompt = render(asked, format=format).text
    sample = asked | {"messages": [*asked["messages"], message]}
    assert prompt.endswith("".join(start("response")))
    assert render(sample, generation_prefix=False, format=format).text.startswith(prompt)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS}, {"tools": TOOLS, "tool_choice": "none"}])
def test_a_turn_needs_an_answer_or_a_call(fields, engine):
    judge = Judge(chat(**fields), engine)
    assert not judge.accepts(turn())
    assert judge.accepts(turn(response="x"))
    assert judge.accepts(turn(call("now"))) == (fields == {"tools": TOOLS})
    assert Judge(chat(**fields), engine, allow_empty_response=True).accepts(turn())
    begun = {"messages": [{"role": "assistant", "content": "Yes.", "partial": True}], **fields}
    assert Judge(begun, engine).accepts(turn(think=None))
