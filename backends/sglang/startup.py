"""Joins the plugin to SGLang's handlers, and runs the trial requests before the server is ready."""

from __future__ import annotations

import asyncio
import os
from functools import partial
from typing import Any

import httpx
from sglang.srt.entrypoints.http_server import app, kill_process_tree
from sglang.srt.runtime_context import get_disagg, get_exec, get_serving

from xtml_grammar.errors import SetupError

from ..servers import trial
from ..servers.hooks import hook
from ..servers.service import service_for
from . import TESTED_SERIES, logger
from .outputs import XtmlOutput
from .requests import ANTHROPIC_HANDLER, CHAT_HANDLER

_HTTP = "sglang.srt.entrypoints.http_server"


@hook(f"{CHAT_HANDLER}._resolve_chat_encoding_spec")
def _encoding_spec(original: Any, handler: Any) -> str:
    return "kimi_k3"


@hook(f"{CHAT_HANDLER}.__init__")
def _init_handler(original: Any, handler: Any, *args: Any, **kwargs: Any) -> None:
    original(handler, *args, **kwargs)
    manager, adapter = handler.tokenizer_manager, handler.encoding_adapter
    service = service_for(manager.tokenizer, manager.model_config.hf_config.model_type)
    adapter.output = XtmlOutput(service)
    adapter._level_by_tier = dict(service.format.profile.efforts)
    # Makes the Responses handler pass `text.format` on to the prompt.
    handler._template_states_response_format = True


@hook(f"{ANTHROPIC_HANDLER}.__init__")
def _note_loop(original: Any, *args: Any, **kwargs: Any) -> None:
    """SGLang builds this handler on its event loop, where the trial requests have to run."""
    app.state.xtml_loop = asyncio.get_running_loop()
    original(*args, **kwargs)


@hook(f"{_HTTP}._mark_server_up", on_trial=False)
def _check_first(original: Any, *args: Any, **kwargs: Any) -> None:
    """A thread calls this after the warm-up. Until it returns, /health says that nothing is up."""
    try:
        service = app.state.openai_serving_chat.encoding_adapter.output.service
        # These generate only together with other servers, which may not be up yet.
        if get_disagg().disaggregation_mode != "null" or get_exec().moe.is_ep_offset_joiner:
            logger.warning("This server can't generate alone, so it runs no trial requests")
        else:
            asyncio.run_coroutine_threadsafe(_run_trial(), app.state.xtml_loop).result()
        trial.announce("sglang", TESTED_SERIES, service, logger)
    except Exception as error:
        logger.error("%s", error, exc_info=not isinstance(error, SetupError))
        kill_process_tree(os.getpid())
        raise
    original(*args, **kwargs)


async def _run_trial() -> None:
    """The requests go straight into this process's app, since the server may have several."""
    key = get_serving().api_key
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, headers=headers, trust_env=False) as client:
        await trial.run("sglang", partial(_post, client))


async def _post(client: httpx.AsyncClient, path: str, body: trial.Json) -> Any:
    model = app.state.openai_serving_chat.tokenizer_manager.served_model_name
    reply = await client.post(f"http://localhost{path}", json=body | {"model": model})
    if reply.is_error:
        raise RuntimeError(reply.text)
    return None if body.get("stream") else reply.json()
