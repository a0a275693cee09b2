"""Runs the trial requests once vLLM has built its handlers, before it takes a client's."""

from __future__ import annotations

from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from vllm.entrypoints.anthropic.protocol import AnthropicMessagesRequest
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.renderers import kimi_k3

from xtml_grammar.errors import SetupError

from ..servers import hooks, tickets, trial
from ..servers.hooks import hook
from . import TESTED_SERIES, logger
from .engine import ticket_of
from .parser import XtmlParser
from .requests import service_of

_LAUNCHERS = "vllm.entrypoints.launchers"


@hook(f"{_LAUNCHERS}.api_server.app_state.init_app_state", on_trial=False)
async def _start_server(original: Any, engine: Any, state: Any, *args: Any, **kwargs: Any) -> None:
    """`vllm serve` and `vllm run-batch` both come here."""
    XtmlParser.is_on_trial_or_passed = True
    await original(engine, state, *args, **kwargs)
    renderer = state.online_renderer.renderer
    if not isinstance(renderer, kimi_k3.KimiK3Renderer):
        hooks.unreached -= {name for name in hooks.unreached if name.startswith(kimi_k3.__name__)}
    await trial.run("vllm", partial(_post, state))
    trial.announce("vllm", TESTED_SERIES, service_of(renderer), logger)


@hook(f"{_LAUNCHERS}.render.app_state.init_render_app_state", on_trial=False)
async def _start_renderer(original: Any, config: Any, state: Any, *args: Any) -> None:
    """`vllm launch render` has no engine. Its tickets go to another server, through the client."""
    if not tickets.HAS_OPERATORS_KEY:
        reason = "set it to one secret here and on the servers that generate, to sign tickets with"
        raise SetupError(tickets.KEY_VARIABLE, reason)
    XtmlParser.is_on_trial_or_passed = True
    await original(config, state, *args)
    request = ChatCompletionRequest.model_validate(trial.CONSTRAINED)
    rendered = await state.serving_render.render_chat_request(request)
    if not ticket_of(getattr(rendered, "sampling_params", None)):
        raise SetupError("vllm", f"a trial request was rendered without its grammar: {rendered}")
    trial.announce("vllm", TESTED_SERIES, service_of(state.online_renderer.renderer), logger)


async def _post(state: Any, path: str, body: trial.Json) -> Any:
    """A batch has no HTTP app, so this goes to the handlers."""
    kind, handle = {
        trial.CHAT: (ChatCompletionRequest, state.openai_serving_chat.create_chat_completion),
        trial.RESPONSES: (ResponsesRequest, state.openai_serving_responses.create_responses),
        trial.MESSAGES: (
            AnthropicMessagesRequest,
            state.anthropic_serving_messages.create_messages,
        ),
    }[path]
    model = state.openai_serving_models.model_name()
    reply = await handle(kind.model_validate(body | {"model": model}))
    if isinstance(reply, AsyncIterator):
        return [event async for event in reply]
    if error := getattr(reply, "error", None):
        raise RuntimeError(error.message)
    return reply.model_dump()
