"""The real SDKs, with a transport that keeps each body instead of sending it."""

import contextlib
import json

import anthropic
import httpx2
import openai

from xtml_grammar import compile_request, render


class Wire:
    def __init__(self):
        self.bodies = []

    def _keep(self, request):
        self.bodies.append(json.loads(request.content))
        return httpx2.Response(400, json={"error": {"message": "kept"}})

    def settings(self, client=httpx2.Client):
        http = client(transport=httpx2.MockTransport(self._keep))
        return {"api_key": "none", "http_client": http, "max_retries": 0}

    def body_of(self, send, *arguments, **fields):
        with contextlib.suppress(openai.BadRequestError, anthropic.BadRequestError):
            send(*arguments, **fields)
        return self.bodies.pop()


def chat_body(method="create", **fields):
    wire = Wire()
    send = getattr(openai.OpenAI(**wire.settings()).chat.completions, method)
    return wire.body_of(send, model="kimi-k3", **fields)


def responses_body(method="create", **fields):
    wire = Wire()
    send = getattr(openai.OpenAI(**wire.settings()).responses, method)
    return wire.body_of(send, model="kimi-k3", **fields)


def anthropic_body(method="create", **fields):
    wire = Wire()
    send = getattr(anthropic.Anthropic(**wire.settings()).beta.messages, method)
    return wire.body_of(send, model="kimi-k3", max_tokens=4096, **fields)


def outcome(request):
    """The prompt and the grammar."""
    return render(request).segments, compile_request(request).emit("ebnf")
