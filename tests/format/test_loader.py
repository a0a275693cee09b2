"""The definition is the single source of the envelope."""

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.engines import ENGINES, Judge
from tests.turns import END, TOOLS, argument, call, chat, element, end, start, text, turn
from xtml_grammar import DefinitionError, chat_template, load_format, parse, render, validate
from xtml_grammar.format.loader import packaged

SOURCE = packaged("xtml.lark")


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    source = SOURCE.replace('"think"', '"ponder"').replace('"call"', '"invoke"')
    source = source.replace('attribute{"key"', 'attribute{"param"')
    source = source.replace("response tools?", "response notes? tools?")
    source += 'notes: OPEN "notes" SEP summary close{"notes"}\nsummary: TEXT?\n'
    path = tmp_path_factory.mktemp("format") / "changed.lark"
    path.write_bytes(b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode())
    return load_format(path)


QUERY = element("argument", "cats", param="query", type="string")
OUTPUT = [
    *[
        "Hm.",
        *end("ponder"),
        *start("response"),
        "Hi",
        *end("response"),
        *element("notes", "Brief"),
    ],
    *[*element("tools", *element("invoke", *QUERY, tool="find", index=1)), *end("message"), END],
]


@pytest.mark.parametrize("engine", ENGINES)
def test_grammars_follow_a_changed_definition(changed, engine):
    judge = Judge(chat(tools=TOOLS), engine, format=changed)
    assert judge.accepts(OUTPUT)
    assert judge.accepts(["", *end("ponder"), *element("response", "x"), *end("message"), END])
    assert not judge.accepts(turn(call("find", argument("query", "cats"))))


def test_parser_renderer_and_template_follow_it(changed):
    request = chat(tools=TOOLS)
    assert validate(text(OUTPUT), request, format=changed) == []
    message = parse(text(OUTPUT), request, format=changed).message
    assert (message["reasoning_content"], message["summary"]) == ("Hm.", "Brief")
    message["tool_calls"][0]["function"]["arguments"] = {"query": "cats"}
    rendered = render({"messages": [message]}, format=changed, generation_prefix=False).text
    assert rendered.endswith(text([*start("ponder"), *OUTPUT]))
    assert render_jinja_template([[message]], chat_template=chat_template(changed))[0] == [rendered]


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ("start:", "start", "syntax"),
        ('close{"think"}', 'close{"other"}', "think"),
        ("think? response", "response think?", "assistant"),
        ('attribute{"key", key} ', "", "argument"),
        ('"<|sep|>"\n', '"<|gap|>"\n', "SEP"),
    ],
)
def test_a_broken_definition_names_its_fault(old, new, field, tmp_path):
    (path := tmp_path / "broken.lark").write_text(SOURCE.replace(old, new))
    with pytest.raises(DefinitionError) as refusal:
        load_format(path)
    assert refusal.value.field == field


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [('effort = "max"', 'effort = "MAX"', "default_effort"), ("image_", "x_", "x_placeholder")],
)
def test_a_broken_profile_names_its_fault(old, new, reason, tmp_path):
    (path := tmp_path / "profile.toml").write_text(packaged("k3.toml").replace(old, new))
    with pytest.raises(DefinitionError, match=reason):
        load_format(profile=path)


def test_a_profile_gives_ids_and_wording(tmp_path):
    from xtml_grammar import compile_request

    profile = packaged("k3.toml").replace("163588", "163700").replace("MUST NOT", "may not")
    (path := tmp_path / "profile.toml").write_text(profile)
    format = load_format(profile=path)
    assert "Token(163700)" in compile_request(chat(), format=format).emit("ebnf")
    assert "You may not call" in render(chat(tool_choice="none"), format=format).text
