"""Checks the server's settings, then hooks us into its chat handlers."""

from __future__ import annotations

from functools import cache
from typing import Any

from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import KimiK3Detector, ReasoningParser
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from xtml_grammar import jsontext
from xtml_grammar.errors import SetupError

from ..servers.service import PARSER_NAME, operator_options, service_for
from . import constraints, logger
from .detector import XtmlDetector
from .output import XtmlOutput

_OPENAI = "sglang.srt.entrypoints.openai"
_HANDLER = f"{_OPENAI}.serving_chat.OpenAIServingChat"


def activate(context: Any) -> None:
    if context.config_leaf("tool_call_parser") != context.config_leaf("reasoning_parser"):
        flags = f"--tool-call-parser {PARSER_NAME} --reasoning-parser {PARSER_NAME}"
        raise SetupError("flags", f"pass both of {flags}")
    if context.config_leaf("grammar_backend") not in (None, "xgrammar"):
        raise SetupError("--grammar-backend", "must be xgrammar")
    if context.config_leaf("skip_tokenizer_init"):
        raise SetupError("--skip-tokenizer-init", "grammars need the server's tokenizer")
    operator_options()
    _install()


@cache
def _install() -> None:
    # The scheduler asks this where reasoning ends, to count it and to start a client's grammar.
    ReasoningParser.DetectorMap[PARSER_NAME] = KimiK3Detector
    FunctionCallParser.ToolCallParserEnum[PARSER_NAME] = XtmlDetector
    hooks = {
        f"{_HANDLER}.__init__": _init_handler,
        f"{_HANDLER}._resolve_chat_encoding_spec": _encoding_spec,
        f"{_HANDLER}._process_messages": _process_messages,
        f"{_HANDLER}._generate_stream_content": _stream_content,
        f"{_OPENAI}.protocol.ChatCompletionRequest.to_sampling_params": constraints.sampling_params,
        f"{_OPENAI}.protocol.ResponsesRequest.to_sampling_params": constraints.sampling_params,
        f"{_OPENAI}.protocol.ResponsesRequest.chat_response_format": _response_format,
    }
    for target, hook in hooks.items():
        HookRegistry.register(target, hook, HookType.AROUND)
    HookRegistry.apply_hooks()
    # SGLang only logs a hook that fails, and requests would then run unconstrained.
    if failed := hooks.keys() - HookRegistry._patched:
        raise SetupError("sglang", f"could not hook {', '.join(sorted(failed))}")


def _is_ours(handler: Any) -> bool:
    return bool(handler.tool_call_parser == PARSER_NAME)


def _init_handler(original: Any, handler: Any, *args: Any, **kwargs: Any) -> None:
    original(handler, *args, **kwargs)
    if _is_ours(handler):
        service = service_for(handler.tokenizer_manager.tokenizer, "ebnf", logger)
        handler.encoding_adapter.output = XtmlOutput(service)
        # Makes the Responses handler pass `text.format` on, to the prompt and to us.
        handler._template_states_response_format = True


def _response_format(original: Any, request: Any) -> Any:
    """It goes into a chat request, whose validator can only read a dict."""
    return jsontext.plain(original(request))


def _encoding_spec(original: Any, handler: Any) -> Any:
    return "kimi_k3" if _is_ours(handler) else original(handler)


def _process_messages(original: Any, handler: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    if not _is_ours(handler):
        return original(handler, request, *args, **kwargs)
    service = handler.encoding_adapter.output.service
    return constraints.constrain(
        request, lambda: original(handler, request, *args, **kwargs), service
    )


def _stream_content(original: Any, handler: Any, **step: Any) -> Any:
    if not _is_ours(handler):
        return original(handler, **step)
    return handler.encoding_adapter.output.stream_chat(handler, **step)
