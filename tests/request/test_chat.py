import copy
import enum
import subprocess
import sys

import pydantic
import pytest
from openai.types.chat import ChatCompletionMessage

from tests.engines import Judge
from tests.turns import FIND, TOOLS, answer_format, call, chat, dump, tool, turn
from xtml_grammar import RequestError, SetupError, compile_request, parse, render, validate
from xtml_grammar.request import read_request

SPEC = "response_format.json_schema"


def with_message(**message):
    return {"messages": [{"role": "user", "content": "Go."}, message]}


def schema_format(**spec):
    return chat(response_format={"type": "json_schema", "json_schema": spec})


REFUSALS = [
    (chat(tool_choice="any"), "tool_choice"),
    (chat(tools=TOOLS, tool_choice={"type": "allowed_tools"}), "tool_choice"),
    (chat(tool_choice="required"), "tool_choice"),
    (
        chat(tools=TOOLS, tool_choice={"type": "function", "function": {"name": "x"}}),
        "tool_choice.function.name",
    ),
    (chat(response_format={"type": "xml"}), "response_format.type"),
    (chat(response_format={"type": "json_schema"}), SPEC),
    (schema_format(schema={}), f"{SPEC}.name"),
    (schema_format(name="a"), f"{SPEC}.schema"),
    (schema_format(name="a", schema=True), f"{SPEC}.schema"),
    (schema_format(name="a", schema={}, strict="yes"), f"{SPEC}.strict"),
    (chat(thinking={"type": "enabled", "keep": "last"}), "thinking.keep"),
    (chat(thinking={"type": "maybe"}), "thinking.type"),
    (chat(thinking={"effort": "huge"}), "thinking.effort"),
    (chat(reasoning_effort=["low"]), "reasoning_effort"),
    (chat(parallel_tool_calls="no"), "parallel_tool_calls"),
    (with_message(role="user", content="", tools=TOOLS), "messages[1].tools"),
    (with_message(role="assistant", tools=TOOLS), "messages[1].tools"),
    (with_message(role="system", content="Hi", tools=TOOLS), "messages[1].tools"),
    (with_message(role="system", tools={"a": 1}), "messages[1].tools"),
    (with_message(role="system", tools=[{"type": "search"}]), "messages[1].tools[0].type"),
    (with_message(role="system", tools=[tool("a.b", {})]), "messages[1].tools[0].function.name"),
    (with_message(role="system", tools=[tool("a\n", {})]), "messages[1].tools[0].function.name"),
    (
        with_message(role="system", tools=TOOLS) | {"tools": TOOLS},
        "messages[1].tools[0].function.name",
    ),
    (chat(tools=TOOLS + TOOLS), "tools[2].function.name"),
    (chat(tools=[tool("", {})]), "tools[0].function.name"),
    (chat(tools=[tool("a", [])]), "tools[0].function.parameters"),
    (chat(tools=[tool("a", {"enum": [object()]})]), "tools"),
    (with_message(role="tool", content="x"), "messages[1].tool_call_id"),
    (with_message(role="function", content="x"), "messages[1].role"),
    (with_message(role="user", content="x", partial=True), "messages[1].partial"),
    ({"messages": "Go."}, "messages"),
    ("Go.", "request"),
]


@pytest.mark.parametrize(("request_", "field"), REFUSALS)
@pytest.mark.parametrize(
    "use", [compile_request, render, lambda r: parse("", r), lambda r: validate("", r)]
)
def test_refusals_name_their_field(request_, field, use):
    with pytest.raises(RequestError) as refusal:
        use(request_)
    assert refusal.value.field == field
    assert field in str(refusal.value)


@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({}, "max"),
        ({"reasoning_effort": "minimal"}, "low"),
        ({"reasoning_effort": "medium"}, "high"),
        ({"reasoning_effort": "xhigh"}, "max"),
        ({"reasoning_effort": "none"}, None),
        ({"reasoning_effort": "none", "thinking": {"effort": "low"}}, "low"),
        ({"thinking": {"type": "disabled", "keep": "last"}}, None),
        ({"chat_template_kwargs": {"thinking": False}}, None),
        ({"chat_template_kwargs": {"thinking_effort": "high"}, "reasoning_effort": "low"}, "high"),
    ],
)
def test_effort(fields, effort):
    assert read_request(chat(**fields)).effort == effort


@pytest.mark.parametrize(
    "request_",
    [
        [tool("1.find", FIND)],
        [{"name": "1.find", "inputSchema": FIND, "annotations": {}}],
        {"tools": [{"name": "1.find", "inputSchema": FIND}], "nextCursor": "x"},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "1.find", "inputSchema": FIND}]}},
        [{"type": "function", "name": "1.find", "parameters": FIND}],
        [{"name": "1.find", "input_schema": FIND}],
    ],
)
def test_tool_lists_of_other_apis(request_):
    expected = chat(tools=[tool("1.find", FIND)])
    assert compile_request(request_).emit("ebnf") == compile_request(expected).emit("ebnf")
    assert render(request_).segments[:20] == render(expected).segments[:20]


class Unit(enum.Enum):
    CELSIUS = "celsius"


class Forecast(pydantic.BaseModel):
    """The weather."""

    city: str
    days: int = pydantic.Field(3, ge=1, le=14)
    unit: Unit | None = None


def remind(title: str, minutes: list[int] = ()):
    """Sets a reminder."""


def test_pydantic_models_and_functions_are_tools_and_formats():
    request = chat(tools=[Forecast, remind], response_format=Forecast)
    judge = Judge(request)
    assert judge.accepts(turn(call("Forecast", {"unit": "celsius", "city": "Oslo"})))
    assert judge.accepts(turn(call("remind", {"title": "x", "minutes": [5]})))
    assert judge.accepts(turn(response=dump({"city": "Oslo", "unit": None})))
    assert not judge.accepts(turn(call("remind", {"minutes": [5]})))
    assert not judge.accepts(turn(response=dump({"city": "Oslo", "days": 15})))
    assert '"description":"Sets a reminder."' in render(request).text
    assert Judge(chat(response_format=remind)).accepts(turn(response='{"title": "x"}'))


def test_a_request_object_counts_only_what_the_client_set():
    class ServerRequest(pydantic.BaseModel, extra="allow"):
        messages: list
        tools: list | None = None
        tool_choice: str = "none"

    past = ChatCompletionMessage(role="assistant", content="Hi")
    request = ServerRequest(messages=[past], tools=TOOLS, thinking={"type": "disabled"})
    plain = {
        "messages": [{"role": "assistant", "content": "Hi"}],
        "tools": TOOLS,
        "reasoning_effort": "none",
    }
    assert render(request).text == render(plain).text


def test_later_changes_to_a_request_are_seen():
    request = copy.deepcopy(chat(tools=TOOLS, response_format=answer_format({"const": 1})))
    before = compile_request(request).emit("ebnf")
    request["tools"][0]["function"]["parameters"]["required"] = []
    assert compile_request(request).emit("ebnf") != before
    request["response_format"] = answer_format({"const": True})
    assert '"true"' in compile_request(request).emit("ebnf")


@pytest.mark.parametrize(
    "options",
    [{"undeclared": "allow"}, {"undeclared_keys": True}, {"length_limit": -1}, {"exact": 1}],
)
def test_bad_options_are_the_callers_fault(options):
    with pytest.raises(SetupError, match=next(iter(options))):
        compile_request(chat(), **options)


def test_the_core_and_every_emitter_run_without_an_engine():
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "xgrammar", "llguidance", "outlines", "outlines_core"]))
import xtml_grammar as x
from xtml_grammar.backends import llguidance, outlines, xgrammar
for target in ("ebnf", "structural_tag", "lark", "gbnf", "regex"):
    assert x.compile_request({}).emit(target)
assert x.validate("", {}) and x.render({}).text
for helper in (xgrammar.matcher, llguidance.matcher, outlines.index):
    try:
        helper({}, x.Tokenizer.builtin())
    except x.SetupError as error:
        print(error.field)
"""
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert output.stdout.split() == ["xgrammar", "llguidance", "outlines_core"]
