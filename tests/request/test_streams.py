"""The replies and streams that we write, as the SDKs read them; and captured ones as replies."""

import json

import anthropic
import httpx2
import openai
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent
from openai.types import ErrorObject
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from tests.format.edits import edited, notes
from tests.request.test_apis import ASKED, CLAUDE, CODEX, CODEX_CALLS, FLAT
from tests.turns import TOOLS, call, element, text, turn
from xtml_grammar import (
    RequestError,
    StreamParser,
    load_format,
    parse,
    read_request,
    render,
    validate,
)
from xtml_grammar.backends.servers import error_body, reply_body, reply_events, server_event
from xtml_grammar.parser import parse_choices
from xtml_grammar.request import FailedRequest, read_capture
from xtml_grammar.request.apis.chat import write_chunk, write_head

REQUESTS = {
    "chat": {"messages": ASKED, "tools": TOOLS},
    "responses": {"input": "Go.", "tools": FLAT},
    "anthropic": {"messages": ASKED, "tools": CLAUDE},
}
TYPES = {
    "chat": (ChatCompletion, ChatCompletionChunk),
    "responses": (Response, ResponseStreamEvent),
    "anthropic": (Message, RawMessageStreamEvent),
}
CALLED = text(turn(call("find", {"query": "é\u2028😀"}), call("now", index=2), response="Wait."))
OUTPUTS = [
    CALLED,
    text(turn(response="Hi")),
    CALLED[:2],
    CALLED[: CALLED.index("it.")],
    CALLED[:-70],
]
each_api = pytest.mark.parametrize("api", REQUESTS)


def reply_to(request, output=CALLED):
    request = read_request(request)
    return reply_body(request, parse(output, request), model="k3", prompt_tokens=5, output_tokens=9)


def unknown_fields(value):
    if isinstance(value, pydantic.BaseModel):
        yield from value.model_extra or ()
        value = list(vars(value).values())
    for member in value if isinstance(value, list) else ():
        yield from unknown_fields(member)


def check_types(api, body):
    whole, event = map(pydantic.TypeAdapter, TYPES[api])
    typed = [whole.validate_json(json.dumps(body), strict=True)]
    typed += [event.validate_json(json.dumps(data), strict=True) for data in reply_events(body)]
    assert set(unknown_fields(typed)) <= {"reasoning_content"}
    return typed


def summary(parsed):
    return parsed.message, parsed.finish_reason, [problem.code for problem in parsed.problems]


@each_api
@pytest.mark.parametrize("output", OUTPUTS)
def test_what_we_write_passes_the_sdks_types_and_reads_back(api, output):
    body = reply_to(REQUESTS[api], output)
    whole, *typed_events = check_types(api, body)
    expected = summary(parse(whole, REQUESTS[api]))
    assert expected[1] == parse(output, REQUESTS[api]).finish_reason
    events = list(reply_events(body))
    sent = "".join(map(server_event, events))
    saved = "\ufeff: ping\r\n\r\n" + sent.replace("\n", "\r\n") + "data: [DONE]"
    unescaped = "\n".join(f"data:{json.dumps(event, ensure_ascii=False)}" for event in events)
    json_lines = "\n".join(map(json.dumps, events))
    for capture in (events, typed_events, sent, saved, unescaped, sent.split("\n")):
        assert summary(parse(capture, REQUESTS[api])) == expected
    for capture in (sent, json.dumps(events), json_lines, json.dumps(body)):
        assert summary(parse(read_capture(capture), REQUESTS[api])) == expected


@pytest.mark.parametrize(
    "choice",
    [
        "required",
        {"type": "custom", "name": "patch"},
        {
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [{"type": "namespace", "name": "files"}],
        },
    ],
)
def test_a_responses_reply_echoes_its_tools_and_its_choice(choice):
    request = {"input": "Go.", "tools": [*CODEX, TOOLS[1]], "tool_choice": choice}
    body = reply_to(request, text(turn(*CODEX_CALLS)))
    check_types("responses", body)
    assert body["tools"] == [*CODEX, FLAT[1]]
    again = read_request(request | {"tool_choice": body["tool_choice"]})
    assert again.allowed_tools == read_request(request).allowed_tools


@pytest.mark.parametrize(
    ("output", "statuses"),
    [(OUTPUTS[2], ["incomplete"]), (OUTPUTS[3], ["completed", "incomplete"])],
)
def test_the_item_in_which_a_turn_is_cut_is_incomplete(output, statuses):
    assert [
        item["status"] for item in reply_to(REQUESTS["responses"], output)["output"]
    ] == statuses


def test_errors_pass_the_sdks_types():
    error = RequestError("tools", "is wrong")
    assert ErrorObject.model_validate(error_body("responses", error, 400)["error"]).param == "tools"
    for status in (400, 502):
        ErrorResponse.model_validate(error_body("anthropic", error, status), strict=True)


def serving(body):
    sent = "".join(map(server_event, reply_events(body)))
    headers = {"content-type": "text/event-stream"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, text=sent, headers=headers))
    return {"api_key": "none", "http_client": httpx2.Client(transport=transport)}


def test_the_sdks_own_helpers_join_our_streams():
    hidden = {"thinking": {"type": "adaptive", "display": "omitted"}}
    body = reply_to(REQUESTS["anthropic"] | hidden)
    messages = anthropic.Anthropic(**serving(body)).messages
    with messages.stream(model="k3", max_tokens=9, messages=ASKED) as stream:
        assert parse(stream.get_final_message()).message == parse(body).message
    assert parse(body).message["reasoning_content"]
    body = reply_to(REQUESTS["responses"])
    with openai.OpenAI(**serving(body)).responses.stream(model="k3", input="Go.") as stream:
        assert parse(stream.get_final_response()).message == parse(body).message


@each_api
def test_a_channel_of_an_edited_definition_reaches_the_client_and_comes_back(api, tmp_path):
    (tmp_path / "notes.lark").write_text(edited(*notes("TEXT")))
    format = load_format(tmp_path / "notes.lark")
    output = CALLED.replace("<|open|>tools", text(element("notes", "Mind.")) + "<|open|>tools")
    request = read_request(REQUESTS[api], format)
    body = reply_to(request, output)
    for reply in (body, list(reply_events(body))):
        assert parse(reply, request).message["notes"] == "Mind."
    said = body.get("output") or [body["choices"][0]["message"] if api == "chat" else body]
    again = {"input" if api == "responses" else "messages": [*ASKED, *said]}
    assert output in render(read_request(again, format, api=api)).text


def test_a_live_chat_stream_of_several_choices():
    streams, head, chunks = [StreamParser(REQUESTS["chat"]) for _ in range(2)], write_head("k3"), []
    for stream, output in zip(streams, OUTPUTS, strict=False):
        deltas = [delta for character in output for delta in stream.feed(character)]
        own = [write_chunk(head, delta) for delta in deltas + stream.finish()]
        own.append(write_chunk(head, {}, stream.turn.finish_reason))
        for position, chunk in enumerate(own):
            chunk["choices"][0]["index"] = streams.index(stream)
            ChatCompletionChunk.model_validate(chunk, strict=True)
            chunks.append((position, chunk))
    mixed = [chunk for _, chunk in sorted(chunks, key=lambda entry: entry[0])]
    turns = parse_choices([{"choices": []}, *mixed, {"choices": [], "usage": {}}], REQUESTS["chat"])
    assert list(map(summary, turns)) == [summary(stream.turn) for stream in streams]


def chunks(*deltas, reason="tool_calls"):
    return [*({"choices": [{"delta": d}]} for d in deltas), write_chunk({}, {}, reason)]


def test_the_habits_of_providers_chat_streams():
    def piece(identity, name, arguments):
        return {
            "tool_calls": [{"id": identity, "function": {"name": name, "arguments": arguments}}]
        }

    stream = chunks(
        {"role": "assistant", "reasoning_details": [{"text": "H"}], "content": ""},
        {"role": "assistant", "reasoning_details": [{"text": "m."}], "content": "\ud83d"},
        {"content": "\ude00", "tool_calls": None},
        piece("a", "find", '{"query"'),
        piece("", "find", ': "x"}'),
        piece("b", "now", None),
    )
    parsed = parse(stream, REQUESTS["chat"])
    assert (parsed.message["reasoning_content"], parsed.message["content"]) == ("Hm.", "😀")
    calls = [(made.id, made.name, made.values) for made in parsed.calls]
    assert calls == [("a", "find", {"query": "x"}), ("b", "now", {})] and not parsed.problems


def test_a_stream_of_the_completions_api():
    pieces = [{"text": CALLED[:30]}, {"text": CALLED[30:], "finish_reason": "stop"}]
    stream = [{"object": "text_completion", "choices": [piece]} for piece in pieces]
    assert validate(stream, REQUESTS["chat"]) == []


def test_a_responses_stream_whose_last_event_leaves_the_output_out():
    *events, last = reply_events(reply_to(REQUESTS["responses"]))
    bare = last | {"response": last["response"] | {"output": []}}
    assert summary(parse([*events, bare])) == summary(parse(last["response"]))


@each_api
def test_a_capture_that_stops_anywhere_is_cut_off(api):
    sent = "".join(map(server_event, reply_events(reply_to(REQUESTS[api]))))
    last = sent.rindex("data:", 0, sent.index("message_stop") if api == "anthropic" else None)
    for end in range(sent.index("\n\n"), last, 37):
        parsed = parse(sent[:end], REQUESTS[api])
        assert parsed.finish_reason == "length" and "Wait.".startswith(parsed.message["content"])
        assert [made.values for made in parsed.calls[:1]] in ([], [{"query": "é\u2028😀"}])


BEGUN = "".join(map(server_event, chunks({"content": "Hi"})[:1]))


@pytest.mark.parametrize(
    "output",
    [
        {"error": {"message": "overloaded", "code": 529}},
        {"error": "overloaded"},
        {"type": "error", "error": {"type": "overloaded_error"}},
        {"object": "error", "message": "too long", "code": 400},
        {"detail": [{"msg": "Field required"}]},
        {"message": "Endpoint request timed out"},
        {"object": "response", "status": "failed", "output": [], "error": None},
        {"choices": [{"message": {"content": ""}, "finish_reason": "error"}]},
        [{"error": {"message": "quota"}}],
        [{"type": "response.created"}, {"type": "response.failed", "response": {}}],
        [{"type": "response.created"}, {"type": "error", "message": "lost"}],
        '{"error": {"message": "overloaded"}}\n',
        'event: error\ndata: {"type": "error", "error": {"message": "Overloaded"}}\n\n',
        BEGUN + 'data: {"error": {"message": "lost"}}\n\ndata: [DONE]\n\n',
        BEGUN + '{"error": "lost"}',
        BEGUN + "event: error\ndata: lost\n\n",
        "<html>\r\n<head><title>502 Bad Gateway</title></head>\r\n<body>nginx</body></html>\r\n",
        "<!DOCTYPE html><html><head><title>524: A timeout occurred</title></head><bo",
        "502 Bad Gateway",
        "data: [DONE]\n\n",
        ": OPENROUTER PROCESSING\r\n\r\n: OPENROUTER PROCESSING\r\n\r\n",
        'event: ping\ndata: {"type": "ping"}\n\n',
        "Internal Server Error",
        "error code: 524",
        "upstream connect error or disconnect/reset before headers",
    ],
)
def test_a_failed_request(output):
    with pytest.raises(FailedRequest):
        parse(read_capture(output))


@pytest.mark.parametrize(
    ("identity", "name", "arguments", "code"),
    [
        ("1", "", "{}", "malformed_call"),
        ("1", 5, "{}", "malformed_call"),
        ("1", "now", [1], "invalid_json"),
        (" ", "now", "{}", "bad_call_id"),
    ],
)
@pytest.mark.parametrize("api", REQUESTS)
def test_a_faulty_call_is_the_models_problem_in_every_api(api, identity, name, arguments, code):
    function = {"name": name, "arguments": arguments}
    reply = {
        "chat": {"tool_calls": [{"id": identity, "function": function}]},
        "responses": {"output": [{"type": "function_call", "call_id": identity, **function}]},
        "anthropic": [{"type": "tool_use", "id": identity, "name": name, "input": arguments}],
    }[api]
    assert [problem.code for problem in validate(reply, REQUESTS[api])] == [code]


TELEMETRY = {"role": "assistant", "parts": [{"type": "text", "content": "Hi"}]}


@pytest.mark.parametrize(
    "output",
    [
        TELEMETRY,
        [TELEMETRY],
        [TELEMETRY, TELEMETRY],
        [TELEMETRY | {"finish_reason": "stop"}],
        json.dumps([TELEMETRY | {"finish_reason": "stop"}]),
        {"choices": [{"message": TELEMETRY}]},
        {"candidates": [{"content": {"parts": []}}]},
        {"object": "list", "data": [{"embedding": [0.5]}]},
        {"role": "user", "content": [{"type": "image"}]},
        [{"choices": [{"message": {"content": "a"}}]}] * 2,
        {"type": "content_block_delta"},
        {"object": "response", "status": "queued", "output": []},
        {},
        [],
        BEGUN + "data: {]\n\n" + BEGUN,
    ],
)
def test_what_is_no_output_is_unusable(output):
    with pytest.raises(RequestError) as refusal:
        parse(read_capture(output))
    assert not isinstance(refusal.value, FailedRequest)


@pytest.mark.parametrize(
    "said", [BEGUN, "<html><body>Hi</body></html>", '{"error": "none"}', "502 Bad Gateway"]
)
def test_a_model_may_write_any_of_these(said):
    request = {"messages": ASKED, "reasoning_effort": "none"}
    ending = "<|close|>response<|sep|><|close|>message<|sep|>"
    for output in (said + ending, f"{said}{ending}\n", f"{said}{ending}<|end_of_msg|>[PAD]"):
        assert parse(read_capture(output), request).message["content"] == said
