"""Tools and bodies as LangChain, pydantic-ai, the MCP SDK and the providers' SDKs build them."""

import asyncio
import contextlib
from typing import Annotated

import anthropic
import httpx2
import openai
import pydantic
import pydantic_ai
import pytest
from langchain_core import messages
from langchain_core.tools import InjectedToolArg, StructuredTool
from langchain_openai import ChatOpenAI
from mcp.server import MCPServer
from mcp.types import ListToolsResult
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.engines import Judge
from tests.request.clients import Wire, outcome
from tests.turns import INTEGER, STRING, call, members, turn
from xtml_grammar import RequestError, render
from xtml_grammar.request import read_request

SCHEMA = members(["city"], city=STRING, days=INTEGER)


def forecast(city: str, days: int = 3) -> str:
    """The weather."""


class Forecast(pydantic.BaseModel):
    """The weather."""

    city: str
    days: int = 3


def mcp_tools():
    server = MCPServer("weather")
    server.tool()(forecast)
    return asyncio.run(server.list_tools())


def flat(**fields):
    return [{"name": "forecast", "description": "The weather.", **fields}]


def assert_declares_forecast(request, **options):
    judge = Judge(request, **options)
    assert judge.accepts(turn(call("forecast", {"days": 2, "city": "Oslo"})))
    assert not judge.accepts(turn(call("forecast", {"days": 2})))
    assert not judge.accepts(turn(call("forecast", {"days": 2, "city": 1})))
    assert '"description":"The weather.","name":"forecast","parameters":{' in render(request).text


@pytest.mark.parametrize(
    "build",
    [
        lambda: [StructuredTool.from_function(forecast)],
        lambda: [pydantic_ai.Tool(forecast)],
        lambda: [pydantic_ai.Tool(forecast).tool_def],
        lambda: [anthropic.beta_tool(forecast)],
        lambda: [openai.pydantic_function_tool(Forecast, name="forecast")],
        mcp_tools,
        lambda: ListToolsResult(tools=mcp_tools()),
        lambda: ListToolsResult(tools=mcp_tools()).model_dump(),
        lambda: flat(parametersJsonSchema=SCHEMA),
        lambda: [{"functionDeclarations": flat(parameters=SCHEMA)}],
        lambda: [{"type": "function", "function": flat(input_schema=SCHEMA)[0]}],
    ],
)
def test_tools_keep_their_arguments(build):
    assert_declares_forecast(build())


def test_an_argument_that_langchain_injects_is_hidden():
    def forecast(city: str, account: Annotated[str, InjectedToolArg]):
        """The weather."""

    assert "account" not in render([StructuredTool.from_function(forecast)]).text


@pytest.mark.parametrize("field", ["args_schema", "schema", "paramters"])
def test_a_schema_under_an_unknown_name_is_refused(field):
    for tools in (
        flat(**{field: SCHEMA}),
        [{"type": "function", "function": flat(**{field: SCHEMA})[0]}],
    ):
        with pytest.raises(RequestError, match=field):
            read_request(tools)
    assert read_request(flat(outputSchema=SCHEMA)).tools["forecast"].parameters is None


def test_langchain_gives_one_prompt_through_both_of_openais_apis():
    history = [
        messages.SystemMessage("Be brief."),
        messages.HumanMessage("Rain?"),
        messages.AIMessage(
            "Wait.", tool_calls=[{"id": "c", "name": "forecast", "args": {"city": "Oslo"}}]
        ),
        messages.ToolMessage("Yes.", tool_call_id="c"),
    ]
    wire, bodies = Wire(), []
    for uses_responses in (False, True):
        model = ChatOpenAI(model="kimi-k3", use_responses_api=uses_responses, **wire.settings())
        bound = model.bind_tools([forecast], tool_choice="forecast", strict=True)
        bodies.append(wire.body_of(bound.invoke, history))
    assert [read_request(body).api for body in bodies] == ["chat", "responses"]
    assert outcome(bodies[0]) == outcome(bodies[1])
    assert_declares_forecast(bodies[1])
    assert outcome(bodies[0] | {"messages": history}) == outcome(bodies[0])


@pytest.mark.parametrize(
    ("model", "api"),
    [(OpenAIChatModel, "chat"), (OpenAIResponsesModel, "responses"), (AnthropicModel, "anthropic")],
)
def test_pydantic_ai_through_each_api(model, api):
    wire = Wire()
    settings = wire.settings(httpx2.AsyncClient)
    if api == "anthropic":
        provider = AnthropicProvider(anthropic_client=anthropic.AsyncAnthropic(**settings))
    else:
        provider = OpenAIProvider(openai_client=openai.AsyncOpenAI(**settings))
    agent = pydantic_ai.Agent(
        model("kimi-k3", provider=provider), instructions="Be brief.", tools=[forecast]
    )
    with contextlib.suppress(pydantic_ai.ModelHTTPError):
        asyncio.run(agent.run("Rain?"))
    (body,) = wire.bodies
    assert read_request(body).api == api
    # Its Responses model sends `strict: false`, which admits any arguments.
    assert_declares_forecast(body, strict=True if api == "responses" else None)
    plain = {"system": "Be brief.", "messages": [{"role": "user", "content": "Rain?"}]}
    assert render(body).text.endswith(render(plain).text)
