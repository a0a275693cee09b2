import json
import subprocess
import sys

import pytest

from tests import data
from tests.study.pages import Page
from tests.turns import INTEGER, STRING, answer_request, chat, members, tool
from xtml_grammar import RequestError, SetupError, render
from xtml_grammar.cli.main import main
from xtml_grammar.study.inspection import ENGINES, inspect_tools

UNIQUE = {"type": "array", "items": STRING, "uniqueItems": True}
PLAIN = tool("plain", members(["a"], a=INTEGER), description="Takes a number.")


def note_on(found, keyword):
    (note,) = [note for note in found.notes if keyword in note.keywords]
    return note


def test_costs_are_those_of_the_prompt(k3):
    late = {"role": "system", "tools": [tool("late", members(a=STRING))]}
    request = chat(tools=[PLAIN, tool("long", members(), description="Many words. " * 50)])
    found = inspect_tools(request | {"messages": [*request["messages"], late]}, tokenizer=k3)
    with_tools = render(request | {"messages": [*request["messages"], late]}).token_ids(k3)
    assert found.tokens == len(with_tools) - len(render(chat()).token_ids(k3))
    assert [tool.name for tool in found.tools] == ["long", "plain", "late"]
    declared = json.dumps(PLAIN, sort_keys=True, separators=(",", ":"))
    assert found.tools[1].tokens == len(k3.encode(declared)) and not found.is_estimate


@data.needs("tokenizer")
def test_estimates_are_near_the_real_counts(k3):
    tools = [tool(*named) for named in list(data.real_tools().items())[:40]]
    guess, real = (inspect_tools(tools, tokenizer=t, engines=["llguidance"]) for t in (None, k3))
    assert guess.is_estimate and "about" in str(guess)
    assert guess.tokens == pytest.approx(real.tokens, rel=0.1)


def test_a_note_is_said_once_and_invalid_output_comes_first():
    schema = members(tags=UNIQUE, name=STRING | {"minLength": 1})
    found = inspect_tools([PLAIN, *(tool(f"t{n}", schema) for n in range(9))], engines=ENGINES)
    note = note_on(found, "uniqueItems")
    assert "xgrammar" in note.engines and "enum" in note.advice
    assert [place[:2] for place in note.places] == [(f"t{n}", "/properties/tags") for n in range(9)]
    effects = [note.effect for note in found.notes]
    assert found.notes[0] == note and effects == sorted(effects) and "blocks_valid" in effects
    assert str(found).count("uniqueItems") == 1 and "and 6 more places" in str(found)
    assert "staged" not in {t.name: t.inexact_on for t in found.tools}["plain"]


def test_each_engine_has_its_own_notes():
    tools = [tool("f", members(text=STRING | {"maxLength": 5000}))]
    assert inspect_tools(tools).engines == ("staged",) and not inspect_tools(tools).notes
    found = inspect_tools(tools, engines=ENGINES)
    assert any(n.code == "over_length_limit" and "length_limit" in n.advice for n in found.notes)
    engines = {engine for n in found.notes if n.effect == "admits_invalid" for engine in n.engines}
    assert "xgrammar" in engines and "staged" not in engines


def test_tools_that_cannot_be_called_leave_the_others_inspected():
    never = tool("never", members(["n"], n=INTEGER | {"minimum": 2, "maximum": 1}))
    remote = tool("remote", members(a={"$ref": "https://example.com/a.json"}))
    tools = [never, remote, tool("<|sep|>", members()), tool("f", members(tags=UNIQUE))]
    found = inspect_tools(chat(tools=tools, tool_choice="none"), engines=ENGINES)
    faults = {tool.name: tool.fault for tool in found.uncallable}
    assert set(faults) == {"never", "remote", "<|sep|>"}
    assert "'n'" in faults["never"] and "$defs" in faults["remote"]
    assert "xgrammar" in note_on(found, "uniqueItems").engines


def test_a_tool_that_one_engine_refuses_hides_nothing():
    links = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(6)}
    levels = {
        name: members(list("abcdef"), **dict.fromkeys("abcdef", to)) for name, to in links.items()
    }
    huge = members(["a"], a={"$ref": "#/$defs/d0"}) | {"$defs": levels | {"d6": STRING}}
    tools = [tool("huge", huge), tool("f", members(tags=UNIQUE))]
    found = inspect_tools(tools, engines=["llguidance", "outlines"])
    assert [(p.tool, p.engines) for p in note_on(found, "parameters").places] == [
        ("huge", ("outlines",))
    ]
    assert note_on(found, "uniqueItems").engines == ("llguidance", "outlines")
    assert not found.uncallable


def test_a_broken_reference_is_a_note():
    broken = tool("broken", members(a={"$ref": "#/$defs/missing"}))
    for tools in ([broken], [broken, PLAIN]):
        found = inspect_tools(tools, engines=["llguidance"])
        assert not found.uncallable and "Correct" in note_on(found, "$ref").advice


def test_users_text_does_not_choose_the_advice():
    schema = members(a=STRING | {"pattern": r"(too complex <\|)\1"})
    assert "regex" in note_on(inspect_tools([tool("f", schema)]), "pattern").advice


def test_it_works_with_no_engine_installed():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["xgrammar", "llguidance", "outlines", "outlines_core"]))
from xtml_grammar import inspect_tools
print(inspect_tools([{PLAIN}]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Not asked: staged" in done.stdout and "plain" in done.stdout, done.stderr


def test_strict_false_and_the_answer_are_noted():
    request = answer_request(
        members(tags=UNIQUE), tools=[tool("f", members(a=INTEGER), strict=False)]
    )
    found = inspect_tools(request, engines=["llguidance"])
    assert note_on(found, "strict").places[0].tool == "f"
    assert "the answer /properties/tags" in str(found)
    assert "strict" not in str(inspect_tools(request, engines=["llguidance"], strict=True))


@pytest.mark.parametrize("settings", [{"engines": ["vllm"]}, {"engines": []}, {"exact": True}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(SetupError, match=next(iter(settings))):
        inspect_tools([PLAIN], **settings)


def test_a_request_without_tools_is_refused():
    with pytest.raises(RequestError, match="none to inspect"):
        inspect_tools(chat())


def test_users_text_stays_text():
    name = "<script>\x1b[2J\n"
    found = inspect_tools(
        [tool(name, members(**{name: UNIQUE})), tool(name + "2", STRING)], engines=ENGINES
    )
    assert str(found).replace("\n", "").isprintable()
    assert "script" not in Page(found).tags and "<script>" in Page(found).text


def test_the_command_prints_text_or_data_and_fails_on_a_dead_tool(tmp_path, capsys):
    (path := tmp_path / "tools.json").write_text(json.dumps([tool("f", members(tags=UNIQUE))]))
    assert main(["inspect", str(path), "--engine", "xgrammar", "--json"]) == 0
    (place,) = json.loads(capsys.readouterr().out)["notes"][0]["places"]
    assert place == {
        "tool": "f",
        "pointer": "/properties/tags",
        "keyword": "uniqueItems",
        "engines": ["xgrammar"],
    }
    path.write_text(json.dumps([PLAIN, tool("dead", STRING)]))
    assert main(["inspect", str(path)]) == 1
    assert "Tools that can't be called\n  dead: " in capsys.readouterr().out
