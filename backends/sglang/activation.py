"""Checks the server's settings, then hooks us into its handlers and its scheduler."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from sglang.srt.environ import envs
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.parser.reasoning_parser import KimiK3Detector, ReasoningParser
from sglang.srt.plugins.hook_registry import HookRegistry, HookType

from xtml_grammar.errors import SetupError

from ..servers.launch import PARSER_NAME, bypass_error
from ..servers.service import service_for
from ..servers.settings import operator_settings
from . import apis, constraints, engine, schemas
from .detector import XtmlDetector
from .output import XtmlOutput

_HTTP = "sglang.srt.entrypoints.http_server"
_OPENAI = "sglang.srt.entrypoints.openai"
_CHAT = f"{_OPENAI}.serving_chat.OpenAIServingChat"
_RESPONSES = f"{_OPENAI}.serving_responses.OpenAIServingResponses"
_ANTHROPIC = "sglang.srt.entrypoints.anthropic.serving.AnthropicServing"


def activate(context: Any) -> None:
    if context.config_leaf("tool_call_parser") != context.config_leaf("reasoning_parser"):
        flags = f"--tool-call-parser {PARSER_NAME} --reasoning-parser {PARSER_NAME}"
        raise SetupError("flags", f"pass both of {flags}")
    if context.config_leaf("grammar_backend") not in (None, "xgrammar"):
        reason = "must be xgrammar, since the requests of a batch share one kind of mask"
        raise SetupError("--grammar-backend", reason)
    if context.config_leaf("skip_tokenizer_init"):
        raise SetupError("--skip-tokenizer-init", "grammars need the server's tokenizer")
    # SGLang's gRPC listener is a part of its Rust server.
    if envs.SGLANG_RUST_SERVER.get():
        raise bypass_error("SGLANG_RUST_SERVER")
    operator_settings()
    # The scheduler asks this where reasoning ends, to count it and to start a client's grammar.
    ReasoningParser.DetectorMap[PARSER_NAME] = KimiK3Detector
    FunctionCallParser.ToolCallParserEnum[PARSER_NAME] = XtmlDetector
    _hook(
        {
            "sglang.srt.constrained.grammar_manager.GrammarManager.__init__": engine.init_manager,
            f"{_CHAT}.__init__": _init_handler,
            f"{_CHAT}._resolve_chat_encoding_spec": _encoding_spec,
        }
    )


def _hook(hooks: Mapping[str, Any]) -> None:
    for target in hooks.keys() - HookRegistry._patched:
        HookRegistry.register(target, hooks[target], HookType.AROUND)
    HookRegistry.apply_hooks()
    # SGLang only logs a hook that fails, and requests would then run unconstrained.
    if failed := hooks.keys() - HookRegistry._patched:
        raise SetupError("sglang", f"could not hook {', '.join(sorted(failed))}")


def _hook_front_end() -> None:
    """A scheduler's process has no handlers, and is spared these imports."""
    chat_request, responses_request = (
        f"{_OPENAI}.protocol.{name}" for name in ("ChatCompletionRequest", "ResponsesRequest")
    )
    hooks = {
        f"{_CHAT}.handle_request": apis.handle_chat,
        f"{_CHAT}._process_messages": constraints.process_messages,
        f"{_CHAT}._generate_stream_content": _stream_content,
        f"{chat_request}.to_sampling_params": constraints.sampling_params,
        f"{responses_request}.to_sampling_params": constraints.sampling_params,
        f"{responses_request}.chat_response_format": apis.response_format,
        f"{responses_request}.effective_tool_choice": apis.responses_tool_choice,
        f"{_RESPONSES}.create_responses": apis.handle_responses,
        f"{_RESPONSES}._response_tools_to_chat_tools": apis.responses_tools,
        f"{_RESPONSES}._normalize_response_message_for_chat": apis.responses_item,
        f"{_ANTHROPIC}._convert_to_chat_completion_request": apis.anthropic_request,
        f"{_ANTHROPIC}._convert_response": apis.anthropic_message,
    }
    if _HTTP in sys.modules:
        hooks[f"{_HTTP}.ORJSONRequest.json"] = apis.read_body
    _hook(hooks)
    schemas.install()


def _init_handler(original: Any, handler: Any, *args: Any, **kwargs: Any) -> None:
    original(handler, *args, **kwargs)
    if handler.tool_call_parser != PARSER_NAME:
        return
    _hook_front_end()
    manager, adapter = handler.tokenizer_manager, handler.encoding_adapter
    service = service_for(manager.tokenizer, manager.model_config.hf_config.model_type)
    adapter.output = XtmlOutput(service)
    adapter._level_by_tier = dict(service.format.profile.efforts)
    # Makes the Responses handler pass `text.format` on to the prompt.
    handler._template_states_response_format = True


def _encoding_spec(original: Any, handler: Any) -> Any:
    return "kimi_k3" if handler.tool_call_parser == PARSER_NAME else original(handler)


def _stream_content(original: Any, handler: Any, **step: Any) -> Any:
    return handler.encoding_adapter.output.stream_chat(handler, **step)
