"""One conversation in each of the three APIs, sent with the `openai` and `anthropic` clients."""

import json
from functools import cache
from typing import NamedTuple

import anthropic
import openai

from tests.servers.chat import USER

APIS = ("chat", "responses", "anthropic")
# Long enough for every random turn. Anthropic's API needs a limit.
TOKEN_LIMIT = 4000


class Reply(NamedTuple):
    reasoning: str
    content: str
    # Each call's name, and its arguments. Those of a cut call are None.
    calls: list
    is_cut: bool = False


class Failure(Exception):
    """The server refused or failed a request, by its status or by an event of its stream."""


@cache
def _clients(url):
    settings = {"api_key": "none", "max_retries": 0, "timeout": 300}
    return openai.OpenAI(base_url=f"{url}/v1", **settings), anthropic.Anthropic(
        base_url=url, **settings
    )


def openai_client(server):
    return _clients(server.url)[0]


def in_api(api, tools=(), required=False, schema=None, stop=None, limit=TOKEN_LIMIT):
    """The fields of that API for Chat's function tools, an answer's schema and so on."""
    functions = [tool["function"] for tool in tools]
    answer = {"name": "answer", "schema": schema}
    fields = {
        "chat": {
            "tools": list(tools),
            "tool_choice": required and "required",
            "response_format": schema and {"type": "json_schema", "json_schema": answer},
            "stop": stop,
            "max_tokens": limit,
        },
        "responses": {
            "tools": [{"type": "function", **function} for function in functions],
            "tool_choice": required and "required",
            "text": schema and {"format": {"type": "json_schema", **answer}},
            "stop": stop,
            "max_output_tokens": limit,
        },
        "anthropic": {
            "tools": [_anthropic_tool(**function) for function in functions],
            "tool_choice": required and {"type": "any"},
            "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
            "stop_sequences": stop,
            "max_tokens": limit,
        },
    }
    return {name: value for name, value in fields[api].items() if value}


def _anthropic_tool(parameters, **rest):
    return rest | {"input_schema": parameters}


def send(server, api, fields, stream=False):
    read = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[api]
    try:
        return read(*_clients(server.url), dict(fields), stream)
    except (openai.APIError, anthropic.APIStatusError) as error:
        raise Failure(getattr(error, "status_code", None), error.message) from None


def both_ways(server, fields, script, api="chat"):
    """The reply, which is the same whole and streamed."""
    server.plan(script)
    whole, streamed = (send(server, api, fields, stream) for stream in (False, True))
    assert whole == streamed
    return whole


def generated(server, fields, script):
    """The ids of a Chat reply."""
    server.plan(script)
    body = {"model": "k3", "messages": [USER], "return_token_ids": True} | fields
    (choice,) = server.http.post("/v1/chat/completions", json=body).json()["choices"]
    return choice.get("token_ids") or choice["response_token_ids"]


def _arguments(text):
    try:
        return json.loads(text)
    except ValueError:
        return None


def _chat(client, _, fields, stream):
    messages = fields.pop("messages", [USER])
    reply = client.chat.completions.create(
        model="k3", messages=messages, stream=stream, extra_body=fields
    )
    choices = [choice for chunk in reply for choice in chunk.choices] if stream else reply.choices
    reasoning, content, calls = "", "", []
    for choice in choices:
        part = (choice.delta if stream else choice.message).model_dump(warnings=False)
        reasoning += part.get("reasoning_content") or part.get("reasoning") or ""
        content += part["content"] or ""
        for call in part["tool_calls"] or filter(None, [part["function_call"]]):
            written = call.get("custom") or call.get("function") or call
            if written.get("name"):
                calls.append([written["name"], ""])
            calls[-1][1] += (
                json.dumps(written["input"]) if "input" in written else written["arguments"]
            )
    reason, calls = choices[-1].finish_reason, [(name, _arguments(text)) for name, text in calls]
    with_calls = "function_call" if "functions" in fields else "tool_calls"
    # As OpenAI does, vLLM reports "stop" for a named function.
    is_named = "function" in fields.get("tool_choice", ())
    assert reason in ("length", with_calls if calls else "stop") or (is_named and reason == "stop")
    return Reply(reasoning, content, calls, reason == "length")


def _responses(client, _, fields, stream):
    given = fields.pop("input", USER["content"])
    reply = client.responses.create(
        model="k3", input=given, store=False, stream=stream, extra_body=fields
    )
    if stream:
        events = list(reply)
        reply = events[-1].response
        items = [event.item for event in events if event.type == "response.output_item.done"]
    else:
        items = reply.output
    if reply.status == "failed":
        raise Failure(None, reply.error.message)
    if "tool_choice" in fields:
        assert (
            reply.model_dump(warnings=False, exclude_none=True)["tool_choice"]
            == fields["tool_choice"]
        )
    texts, calls = {"reasoning": "", "message": ""}, []
    for item in (item.model_dump(warnings=False) for item in items):
        if item["type"] in texts:
            texts[item["type"]] += "".join(part["text"] for part in item["content"])
        else:
            name = "/".join(filter(None, (item.get("namespace"), item["name"])))
            calls.append(
                (name, item["input"] if "input" in item else _arguments(item["arguments"]))
            )
    return Reply(*texts.values(), calls, reply.status == "incomplete")


def _anthropic(_, client, fields, stream):
    given = {"messages": fields.pop("messages", [USER]), "max_tokens": fields.pop("max_tokens")}
    if stream:
        with client.messages.stream(model="k3", **given, extra_body=fields) as events:
            reply = events.get_final_message()
    else:
        reply = client.messages.create(model="k3", **given, extra_body=fields)
    return Reply(
        "".join(block.thinking for block in reply.content if block.type == "thinking"),
        "".join(block.text for block in reply.content if block.type == "text"),
        [(block.name, block.input) for block in reply.content if block.type == "tool_use"],
        reply.stop_reason == "max_tokens",
    )
