"""The same few exchanges, written as browsers, LiteLLM and Langfuse export them."""

import base64
import csv
import io
import json

from tests.turns import TOOLS

PAGE = "<html><head><title>502 Bad Gateway</title></head><body>nginx</body></html>"
# A good call, a call that breaks its schema, an answer, and a request that fails.
ARGUMENTS = ['{"query": "café, \\"x\\"\\n"}', '{"limit": 3}', "", None]


def request(number):
    messages = [{"role": "user", "content": f"Question {number}"}]
    return {"model": "kimi-k3", "messages": messages, "tools": TOOLS}


def message(arguments):
    if not arguments:
        return {"role": "assistant", "content": "It is sunny.", "tool_calls": None}
    made = {
        "id": "find:0",
        "type": "function",
        "function": {"name": "find", "arguments": arguments},
    }
    return {"role": "assistant", "content": None, "tool_calls": [made]}


def reply(arguments):
    reason = "tool_calls" if arguments else "stop"
    choice = {"index": 0, "message": message(arguments), "finish_reason": reason}
    return {"id": "chatcmpl-1", "object": "chat.completion", "choices": [choice]}


def chat_chunks(arguments):
    begun = {"index": 0, "id": "find:0", "type": "function", "function": {"name": "find"}}
    pieces = [{"index": 0, "function": {"arguments": p}} for p in (arguments[:5], arguments[5:])]
    deltas = [{"role": "assistant"}, *({"tool_calls": [piece]} for piece in (begun, *pieces)), {}]
    return [
        {
            "object": "chat.completion.chunk",
            "choices": [{"index": 0, "delta": d, "finish_reason": None if d else "tool_calls"}],
        }
        for d in deltas
    ]


def responses_chunks(arguments):
    item = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "find"}
    whole = item | {"arguments": arguments, "status": "completed"}
    body = {"id": "resp_1", "object": "response", "status": "in_progress", "output": []}
    return [
        {"type": "response.created", "response": body},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"arguments": ""}},
        {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": arguments},
        {"type": "response.output_item.done", "output_index": 0, "item": whole},
        {
            "type": "response.completed",
            "response": body | {"status": "completed", "output": [whole]},
        },
    ]


def anthropic_chunks(arguments):
    block = {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": arguments}
    return [
        {
            "type": "message_start",
            "message": {"type": "message", "role": "assistant", "content": []},
        },
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "ping"},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ]


def events(chunks):
    names = (f"event: {chunk['type']}\n" if "type" in chunk else "" for chunk in chunks)
    written = (f"{name}data: {json.dumps(c)}\n\n" for name, c in zip(names, chunks, strict=True))
    return "".join(written) + "data: [DONE]\n\n" * ("choices" in chunks[0])


def har():
    def entry(url, body, status, **content):
        posted = {"postData": {"mimeType": "application/json", "text": json.dumps(body)}}
        sent = {"method": "POST" if body else "GET", "url": url, "headers": []}
        return {
            "startedDateTime": "2027-01-04T10:00:00.000Z",
            "request": sent | (posted if body else {}),
            "response": {"status": status, "statusText": "", "content": {"size": 9, **content}},
        }

    url = "https://llm.example/v1/chat/completions"
    packed = base64.b64encode(json.dumps(reply(ARGUMENTS[1])).encode()).decode()
    entries = [
        entry(url, request(0), 200, text=events(chat_chunks(ARGUMENTS[0]))),
        entry(url, request(1), 200, text=packed, encoding="base64"),
        entry(url, request(2), 200, text="\n  \n" + json.dumps(reply(""))),
        entry(url, request(3), 502, text=PAGE),
        entry("https://llm.example/favicon.ico", None, 404),
        entry("https://llm.example/analytics", {"event": "click"}, 500, text="{}"),
    ]
    return {"log": {"version": "1.2", "pages": [{"title": '"entries": ['}], "entries": entries}}


def litellm_callbacks():
    return [
        {
            "id": f"chatcmpl-{n}",
            "trace_id": f"t{n}",
            "call_type": "acompletion",
            "status": "failure" if arguments is None else "success",
            "model": "kimi-k3",
            "messages": request(n)["messages"],
            "response": {} if arguments is None else reply(arguments),
            "model_parameters": {"tools": TOOLS, "stream": False, "extra_body": {}},
            "metadata": {"user_api_key_alias": "tests"},
            "error_str": "litellm.RateLimitError" if arguments is None else None,
        }
        for n, arguments in enumerate(ARGUMENTS)
    ]


def litellm_spend():
    gone = ("id", "trace_id", "model_parameters", "error_str")
    return [
        {name: value for name, value in row.items() if name not in gone}
        | {"request_id": row["id"], "messages": {}, "proxy_server_request": request(n)}
        for n, row in enumerate(litellm_callbacks())
    ]


def langfuse():
    rows = [
        {
            "id": f"o{n}",
            "traceId": f"t{n}",
            "type": "GENERATION",
            "name": "OpenAI-generation",
            "level": "ERROR" if arguments is None else "DEFAULT",
            "statusMessage": "Error code: 429" if arguments is None else None,
            "model": "kimi-k3",
            "modelParameters": {"temperature": 1, "max_tokens": "Infinity"},
            "input": {"tools": TOOLS, "messages": request(n)["messages"]},
            # Of a streamed answer, only its text is kept.
            "output": message(arguments) if arguments else None if n == 3 else "It is sunny.",
        }
        for n, arguments in enumerate(ARGUMENTS)
    ]
    return [*rows, rows[0] | {"type": "SPAN", "input": {"city": "Oslo"}, "output": "rain"}]


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_csv(rows, **dialect):
    writer = csv.DictWriter(table := io.StringIO(), rows[0], **dialect)
    writer.writeheader()
    for row in rows:
        texts = {n: json.dumps(v) for n, v in row.items() if isinstance(v, dict | list)}
        writer.writerow(row | texts)
    return table.getvalue()


EXPORTS = {
    "browser.har": json.dumps(har(), indent=2),
    "browser.json": json.dumps(har()),
    "litellm.jsonl": as_lines(litellm_callbacks()),
    "spend.json": json.dumps(litellm_spend()),
    "spend.csv": as_csv(litellm_spend()),
    "langfuse.jsonl": as_lines(langfuse()),
    "langfuse.json": json.dumps({"data": langfuse(), "meta": {"page": 1}}),
    "langfuse.JSON": json.dumps({"meta": {"page": 1}, "data": langfuse()}, indent=1),
    "langfuse.csv": "\ufeff" + as_csv(langfuse(), delimiter=";"),
}
