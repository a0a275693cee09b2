"""Chat, Responses and Anthropic endpoints in front of llama-server.

llama-server --model k3.gguf --port 8080
python examples/gateway.py --tokenizer path/to/tiktoken.model
"""

from __future__ import annotations

import argparse
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import httpx
import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, Response, StreamingResponse

from xtml_grammar import RequestError, StreamParser, Tokenizer, read_request
from xtml_grammar.backends.llamacpp import completion_body
from xtml_grammar.backends.servers import (
    end_reasoning,
    error_body,
    operator_settings,
    reply_body,
    reply_events,
    server_event,
)
from xtml_grammar.request.apis.chat import write_chunk, write_head

Json = dict[str, Any]

APIS = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "anthropic"}
# Each numeric field of the APIs: llama-server's name for it, its type and its range.
SAMPLING = {
    "temperature": ("temperature", float, 0, 2),
    "top_p": ("top_p", float, 0, 1),
    "top_k": ("top_k", int, -1, 2**31 - 1),
    "seed": ("seed", int, -(2**63), 2**63 - 1),
    "presence_penalty": ("presence_penalty", float, -2, 2),
    "frequency_penalty": ("frequency_penalty", float, -2, 2),
    "max_tokens": ("n_predict", int, 1, 2**31 - 1),
    "max_completion_tokens": ("n_predict", int, 1, 2**31 - 1),
    "max_output_tokens": ("n_predict", int, 1, 2**31 - 1),
}
UNSUPPORTED = ("stop", "stop_sequences", "stop_token_ids", "logprobs", "min_tokens", "ignore_eos")
# No model would begin a turn with this text by itself.
PROBE_TEXT = "~^"


class UpstreamError(Exception):
    def __init__(self, message: str, status: int = 502) -> None:
        super().__init__(f"llama-server: {message}")
        self.status = status


def create_app(llama_url: str, tokenizer: Tokenizer, model: str = "kimi-k3") -> FastAPI:
    app = FastAPI(openapi_url=None)
    operator_settings()  # A mistake in them should stop the gateway now.

    @app.get("/v1/models")
    def models() -> Json:
        entry = {"id": model, "object": "model", "created": 0, "owned_by": "llama-server"}
        return {"object": "list", "data": [entry]}

    async def answer(http: Request) -> Response:
        api = APIS[http.url.path]
        try:
            body = await http.json()
        except (ValueError, RecursionError):
            body = None
        try:
            turn = await run_in_threadpool(Generation, body, api, tokenizer, model)
            await check_grammar(llama_url, turn.job)  # Refusals must come before our status line.
            if body.get("stream") and api == "chat":
                return event_stream(chat_chunks(body, turn, llama_url))
            async with aclosing(turn.deltas(llama_url)) as deltas:
                async for _ in deltas:
                    if await http.is_disconnected():
                        raise UpstreamError("stopped, since the client has left")
        except RequestError as error:
            return JSONResponse(error_body(api, error, 400), 400)
        except UpstreamError as error:
            return JSONResponse(error_body(api, error, error.status), error.status)
        if body.get("stream"):
            return event_stream(map(server_event, reply_events(turn.reply())))
        return JSONResponse(turn.reply())

    for path in APIS:
        app.post(path)(answer)
    return app


class Generation:
    """One request, from its body to its parsed turn."""

    def __init__(self, body: Any, api: Any, tokenizer: Tokenizer, model: str) -> None:
        if not isinstance(body, dict):
            raise RequestError("request", "must be a JSON object")
        settings = operator_settings()
        self.request = read_request(body, settings.format(), api=api)
        refuse_unsupported(body, self.request)
        self.model = str(body.get("model", model))
        self.tokenizer, self.options = tokenizer, settings.options
        self.job = completion_body(self.request, tokenizer, **self.options) | sampling(body)
        self.job["logit_bias"] = [*logit_bias(body), *self.job["logit_bias"]]
        self.parser = StreamParser(self.request, tokenizer=tokenizer)
        self.output_tokens = 0

    async def deltas(self, llama_url: str) -> AsyncGenerator[list[Json], None]:
        """A GBNF grammar can't count tokens, so at a thinking budget a second job takes over."""
        budgets = (self.request.thinking_budget, self.options.get("thinking_budget"))
        budget = min((tokens for tokens in budgets if tokens is not None), default=None)
        # The reasoning so far, until a marker ends it.
        reasoning: list[int] | None = (
            [] if budget is not None and self.parser.in_reasoning else None
        )
        job, earlier_tokens, last = self.job, 0, {"stop": False}
        while not last["stop"]:
            async with aclosing(generate(llama_url, job, self.tokenizer)) as events:
                while not last["stop"] and (reasoning is None or self.output_tokens < budget):
                    ids, last = await anext(events)
                    self.output_tokens = earlier_tokens + last["tokens_predicted"]
                    if reasoning is not None:
                        reasoning = None if self.tokenizer.control_ids & {*ids} else reasoning + ids
                    yield self.parser.feed(ids)
            if not last["stop"]:
                ids, rest = end_reasoning(self.request, self.tokenizer)
                answer = await run_in_threadpool(
                    completion_body, rest, self.tokenizer, **self.options
                )
                job = job | {
                    "prompt": job["prompt"] + reasoning + ids,
                    "grammar": answer["grammar"],
                }
                reasoning, earlier_tokens = None, self.output_tokens
                yield self.parser.feed(ids)
                if "n_predict" in job:
                    job["n_predict"] -= earlier_tokens
                    last = {"stop": job["n_predict"] < 1}
        yield self.parser.finish("stop" if last.get("stop_type") == "eos" else "length")

    def reply(self) -> Json:
        # Moonshot counts all of a continued message, but not the tag that opens a new turn's
        # first channel, which is two markers and a name.
        tag = self.tokenizer.encode(self.request.channels[0].tag)
        tag_length = 0 if self.request.prefill else 2 + len(tag)
        reasoning = self.tokenizer.encode(self.parser.turn.message["reasoning_content"])
        return reply_body(
            self.request,
            self.parser.turn,
            model=self.model,
            prompt_tokens=len(self.job["prompt"]) - tag_length,
            output_tokens=self.output_tokens,
            reasoning_tokens=min(len(reasoning), self.output_tokens),
        )


def refuse_unsupported(body: Json, request: Any) -> None:
    if not request.messages:
        raise RequestError(
            "input" if request.api == "responses" else "messages", "must not be empty"
        )
    for position, message in enumerate(request.messages):
        parts = message.get("content") if isinstance(message.get("content"), list) else ()
        kinds = (str(part.get("type")) for part in parts if isinstance(part, dict))
        if any("image" in kind or "video" in kind for kind in kinds):
            place = request.conversation.place(position, "content")
            raise RequestError(place, "this gateway takes only text")
    for name in (*UNSUPPORTED, "n"):
        if body.get(name) and (name, body[name]) != ("n", 1):
            raise RequestError(name, "this gateway does not support it")


def sampling(body: Json) -> Json:
    job = {}
    for name, (llama_name, kind, least, most) in SAMPLING.items():
        if (value := body.get(name)) is not None:
            if type(value) not in (int, kind) or not least <= value <= most:
                noun = "an integer" if kind is int else "a number"
                raise RequestError(name, f"must be {noun} from {least} to {most}")
            job[llama_name] = value
    return job


def logit_bias(body: Json) -> list[tuple[int, float]]:
    try:
        biases = [(int(t), float(bias)) for t, bias in (body.get("logit_bias") or {}).items()]
        if all(-100 <= bias <= 100 for _, bias in biases):
            return biases
    except (AttributeError, TypeError, ValueError):
        pass
    raise RequestError("logit_bias", "must map token ids to numbers from -100 to 100")


@asynccontextmanager
async def completion(llama_url: str, job: Json, context: str = "") -> AsyncIterator[httpx.Response]:
    timeout = httpx.Timeout(None, connect=10)
    try:
        async with (
            httpx.AsyncClient(base_url=llama_url, timeout=timeout, trust_env=False) as client,
            client.stream("POST", "/completion", json=job) as response,
        ):
            if response.is_error:
                await response.aread()
                # The client did not write the grammar, so a refused one is not its fault.
                is_clients = response.status_code == 400 and "grammar" not in response.text.lower()
                raise UpstreamError(context + response.text, 400 if is_clients else 502)
            yield response
    except httpx.HTTPError as error:
        raise UpstreamError(str(error) or type(error).__name__) from error


async def check_grammar(llama_url: str, job: Json) -> None:
    """Some builds refuse a grammar that they can't read. Others generate without it, silently.

    So ask for two tokens under the same rules with another root, which admits only PROBE_TEXT.
    The server keeps the prompt, and does not evaluate it again for the job itself.
    """
    rules = f"\n{job['grammar']}".replace("\nroot ::=", "\nprobed-root ::=")
    probe = {"prompt": job["prompt"], "grammar": f'root ::= "{PROBE_TEXT}"{rules}', "n_predict": 2}
    # A server that ignores the grammar may also fail on the bytes that the model then writes.
    async with completion(llama_url, probe, "while trying the grammar: ") as response:
        if json.loads(await response.aread())["content"] != PROBE_TEXT:
            raise UpstreamError("ignored a grammar that it can't read; its log says why")


async def generate(
    llama_url: str, job: Json, tokenizer: Tokenizer
) -> AsyncGenerator[tuple[list[int], Json], None]:
    """Each of llama-server's events, with its token ids."""
    async with completion(llama_url, job | {"stream": True}) as response:
        async for event in read_events(response):
            # The stream omits the first tokens of a character that takes several, but its
            # text is whole. Encoded again, that text still can't become a marker.
            is_control = tokenizer.control_ids.intersection(event["tokens"])
            yield event["tokens"] if is_control else tokenizer.encode(event["content"]), event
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


async def chat_chunks(body: Json, turn: Generation, llama_url: str) -> AsyncIterator[str]:
    head = write_head(turn.model)
    try:
        async with aclosing(turn.deltas(llama_url)) as steps:
            async for deltas in steps:
                for delta in deltas:
                    yield server_event(write_chunk(head, delta))
    except UpstreamError as error:
        yield server_event(error_body("chat", error, error.status))
        return
    yield server_event(write_chunk(head, {}, turn.parser.turn.finish_reason))
    stream_options = body.get("stream_options")
    if isinstance(stream_options, dict) and stream_options.get("include_usage"):
        yield server_event(head | {"choices": [], "usage": turn.reply()["usage"]})
    yield "data: [DONE]\n\n"


def event_stream(events: Any) -> Response:
    return StreamingResponse(events, media_type="text/event-stream")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokenizer", required=True, help='a file, a model folder or "builtin"')
    parser.add_argument("--llama", default="http://127.0.0.1:8080", help="llama-server's URL")
    parser.add_argument("--model", default="kimi-k3", help="the name that /v1/models lists")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    format = operator_settings().format()
    if args.tokenizer == "builtin":
        tokenizer = Tokenizer.builtin(format)
    else:
        tokenizer = Tokenizer.from_pretrained(args.tokenizer, format=format)
    uvicorn.run(create_app(args.llama, tokenizer, args.model), host=args.host, port=args.port)


if __name__ == "__main__":
    main()
