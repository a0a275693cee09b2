"""Our grammar and its peers', each as a function from a request to an xgrammar structural tag."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import xgrammar
from xgrammar import structural_tag as formats

from tests.data import k3_tokenizer
from tests.turns import end, start, text, tool
from xtml_grammar import compile_request

Builder = Callable[[dict[str, Any]], Any]


def label(name: str) -> str:
    return name.replace("vllm", "vLLM").replace("sglang", "SGLang")


@cache
def server_vocabulary() -> Any:
    """As a server builds it: control tokens have their spelling as bytes."""
    tokenizer = k3_tokenizer()
    stop = [tokenizer.marker_ids()[-1]]
    return xgrammar.TokenizerInfo(tokenizer.tokens, xgrammar.VocabType.RAW, stop_token_ids=stop)


def new_compiler(dynamic: bool = False) -> Any:
    return xgrammar.GrammarCompiler(
        server_vocabulary(), max_threads=1, enable_dynamic_compilation=dynamic
    )


def calling(tools: dict[str, Any]) -> dict[str, Any]:
    declared = [tool(name, parameters, strict=True) for name, parameters in tools.items()]
    return {"messages": [], "tools": declared, "tool_choice": "required"}


def our_options(engine: str) -> dict[str, Any]:
    keys = "allow" if engine.endswith("-open") else "forbid"
    return {"tokenizer": k3_tokenizer(), "undeclared_keys": keys}


def builder(engine: str) -> Builder:
    server_vocabulary()
    if engine.startswith("whole"):
        options = our_options(engine)
        return lambda request: compile_request(request, **options).emit("structural_tag")
    return {"vllm": _vllm, "sglang": _sglang, "xgrammar": _xgrammar}[engine]()


def _with_reasoning(rest: Any) -> Any:
    """These peers start after the think channel; the comparison starts at the first token."""
    think = formats.TagFormat(begin="", content=formats.AnyTextFormat(), end=text(end("think")))
    return formats.StructuralTag(format=formats.SequenceFormat(elements=[think, rest]))


def _vllm() -> Builder:
    from vllm.tool_parsers.structural_tag_registry import get_kimi_k3_structural_tag
    from xgrammar.openai_tool_call_schema import FunctionToolParam

    def build(request: dict[str, Any]) -> Any:
        tools = [FunctionToolParam(**declared) for declared in request["tools"]]
        return _with_reasoning(get_kimi_k3_structural_tag(tools, [], "required", True).format)

    return build


def _sglang() -> Builder:
    from sglang.srt.entrypoints.openai.protocol import Tool
    from sglang.srt.function_call.kimik3_structural_tag import get_kimik3_structural_tag

    return lambda r: get_kimik3_structural_tag([Tool(**t) for t in r["tools"]], "required", True)


def _xgrammar() -> Builder:
    def build(request: dict[str, Any]) -> Any:
        if "tools" in request:
            return xgrammar.get_model_structural_tag(
                "kimi_k3", tools=request["tools"], tool_choice="required", reasoning="enabled"
            )
        schema = request["response_format"]["json_schema"]["schema"]
        content = formats.JSONSchemaFormat(json_schema=schema)
        closing = text([*end("response"), *end("message")])
        opening = text(start("response"))
        return _with_reasoning(formats.TagFormat(begin=opening, content=content, end=closing))

    return build
