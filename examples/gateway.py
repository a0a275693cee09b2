"""An OpenAI-compatible chat endpoint in front of llama-server: render, compile, generate, parse.

llama-server --model k3.gguf --port 8080
python examples/gateway.py --tokenizer path/to/tiktoken.model
"""

from __future__ import annotations

import argparse
import json
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Any

import httpx
import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response, StreamingResponse

from xtml_grammar import RequestError, Tokenizer
from xtml_grammar.backends.llamacpp import completion_body
from xtml_grammar.backends.servers.replies import Reply, Step
from xtml_grammar.backends.servers.service import operator_options
from xtml_grammar.format.definition import CONTENT, REASONING
from xtml_grammar.request import content_parts, read_object, read_request

Json = dict[str, Any]

# OpenAI's numeric fields, and llama-server's names for them.
SAMPLING = {name: name for name in ("temperature", "top_p", "top_k", "seed")}
SAMPLING |= {name: name for name in ("presence_penalty", "frequency_penalty")}
SAMPLING |= {"max_tokens": "n_predict", "max_completion_tokens": "n_predict"}


class UpstreamError(Exception):
    def __init__(self, message: str, status: int = 502) -> None:
        super().__init__(f"llama-server: {message}")
        self.status = status


def create_app(llama_url: str, tokenizer: Tokenizer) -> FastAPI:
    app = FastAPI(openapi_url=None)
    options = operator_options()

    def prepare(body: Json) -> tuple[Json, Reply]:
        request = read_request(body)
        refuse_unsupported(body)
        job = completion_body(request, tokenizer, **options) | sampling(body)
        job["logit_bias"] = [*logit_bias(body), *job["logit_bias"]]
        return job, Reply(tokenizer, thinking=request.channels[0].field == REASONING)

    @app.post("/v1/chat/completions")
    async def chat_completions(http: Request) -> Response:
        try:
            body = read_object(await http.json(), "request")
        except (ValueError, RecursionError):
            return error_response(RequestError("request", "must be a JSON object"), 400)
        try:
            job, reply = await run_in_threadpool(prepare, body)
            events = generate(llama_url, job, tokenizer)
            await anext(events)  # llama-server's refusals come before our status line
            if body.get("stream"):
                return StreamingResponse(
                    stream(body, events, reply), media_type="text/event-stream"
                )
            return JSONResponse(await complete(body, events, reply, http))
        except RequestError as error:
            return error_response(error, 400)
        except UpstreamError as error:
            return error_response(error, error.status)

    return app


def refuse_unsupported(body: Json) -> None:
    if not body.get("messages"):
        raise RequestError("messages", "must not be empty")
    for position, message in enumerate(body["messages"]):
        if None in content_parts(message, CONTENT, f"messages[{position}]"):
            raise RequestError(f"messages[{position}].content", "this gateway takes no images")
    for name in ("stop", "logprobs", "n"):
        if body.get(name) and (name, body[name]) != ("n", 1):
            raise RequestError(name, "this gateway does not support it")


def sampling(body: Json) -> Json:
    job = {}
    for name, llama_name in SAMPLING.items():
        if body.get(name) is not None:
            if type(body[name]) not in (int, float):
                raise RequestError(name, "must be a number")
            job[llama_name] = body[name]
    return job


def logit_bias(body: Json) -> list[tuple[int, float]]:
    biases = read_object(body.get("logit_bias") or {}, "logit_bias")
    try:
        return [(int(token), float(bias)) for token, bias in biases.items()]
    except (TypeError, ValueError):
        raise RequestError("logit_bias", "must map token ids to numbers") from None


async def generate(
    llama_url: str, job: Json, tokenizer: Tokenizer
) -> AsyncIterator[tuple[list[int], Json]]:
    """Each of llama-server's events with its token ids, after an empty one for its acceptance."""
    try:
        async with AsyncExitStack() as stack:
            timeout = httpx.Timeout(None, connect=10)
            client = httpx.AsyncClient(base_url=llama_url, timeout=timeout, trust_env=False)
            await stack.enter_async_context(client)
            sent = client.stream("POST", "/completion", json=job | {"stream": True})
            response = await stack.enter_async_context(sent)
            if response.is_error:
                await response.aread()
                raise UpstreamError(response.text, 400 if response.status_code == 400 else 502)
            yield [], {}
            async for event in read_events(response):
                # The stream omits the first tokens of a character that takes several, but its
                # text is whole. Encoded again, that text still can't become a marker.
                ids = event["tokens"]
                is_control = tokenizer.control_ids.intersection(ids)
                yield ids if is_control else tokenizer.encode(event["content"]), event
                if event["stop"]:
                    return
    except httpx.HTTPError as error:
        raise UpstreamError(str(error) or type(error).__name__) from error
    raise UpstreamError("the stream ended early")


async def read_events(response: httpx.Response) -> AsyncIterator[Json]:
    # Not `aiter_lines`, which also splits at characters such as U+2028 inside a JSON string.
    rest = b""
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: "):
                event = json.loads(line.removeprefix(b"data: "))
                if "error" in event:
                    raise UpstreamError(json.dumps(event["error"]))
                yield event


async def complete(
    body: Json, events: AsyncIterator[tuple[list[int], Json]], reply: Reply, http: Request
) -> Json:
    ids: list[int] = []
    async for new_ids, event in events:  # noqa: B007 (the last event has the totals)
        ids += new_ids
        if await http.is_disconnected():
            raise UpstreamError("stopped, since the client has left")
    step = reply.feed(ids, finished=True)
    message = {"role": "assistant", CONTENT: ""} | as_delta(step)
    choice = {"index": 0, "message": message, "finish_reason": why(event, bool(step.calls))}
    return heading(body, "chat.completion") | {"choices": [choice], "usage": usage(event)}


async def stream(
    body: Json, events: AsyncIterator[tuple[list[int], Json]], reply: Reply
) -> AsyncIterator[str]:
    head = heading(body, "chat.completion.chunk")

    def chunk(delta: Json, finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return server_event(head | {"choices": [choice]})

    yield chunk({"role": "assistant", CONTENT: ""})
    has_calls = False
    try:
        async for ids, event in events:
            step = reply.feed(ids, finished=event["stop"])
            has_calls |= bool(step.calls)
            if delta := as_delta(step):
                yield chunk(delta)
    except UpstreamError as error:
        yield server_event(error_body(error, error.status))
        return
    yield chunk({}, why(event, has_calls))
    stream_options = body.get("stream_options")
    if isinstance(stream_options, dict) and stream_options.get("include_usage"):
        yield server_event(head | {"choices": [], "usage": usage(event)})
    yield "data: [DONE]\n\n"


def as_delta(step: Step) -> Json:
    calls = []
    for call in step.calls:
        function = {"arguments": call.arguments} | ({"name": call.name} if call.name else {})
        start = {"id": call.id, "type": "function"} if call.id else {}
        calls.append({"index": call.index, **start, "function": function})
    fields = {REASONING: step.reasoning, CONTENT: step.content, "tool_calls": calls}
    return {name: value for name, value in fields.items() if value}


def heading(body: Json, kind: str) -> Json:
    name, model = f"chatcmpl-{uuid.uuid4().hex}", str(body.get("model", "kimi-k3"))
    return {"id": name, "object": kind, "created": int(time.time()), "model": model}


def why(last_event: Json, has_calls: bool) -> str:
    return "length" if last_event["stop_type"] != "eos" else "tool_calls" if has_calls else "stop"


def usage(last_event: Json) -> Json:
    prompt, output = last_event["tokens_evaluated"], last_event["tokens_predicted"]
    return {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}


def server_event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"


def error_body(error: Exception, status: int) -> Json:
    kind = "invalid_request_error" if status == 400 else "server_error"
    return {"error": {"message": str(error), "type": kind, "param": getattr(error, "field", None)}}


def error_response(error: Exception, status: int) -> Response:
    return JSONResponse(error_body(error, status), status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokenizer", required=True, help='a file, a model folder or "builtin"')
    parser.add_argument("--llama", default="http://127.0.0.1:8080", help="llama-server's URL")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    is_builtin = args.tokenizer == "builtin"
    tokenizer = Tokenizer.builtin() if is_builtin else Tokenizer.from_pretrained(args.tokenizer)
    uvicorn.run(create_app(args.llama, tokenizer), host=args.host, port=args.port)


if __name__ == "__main__":
    main()
