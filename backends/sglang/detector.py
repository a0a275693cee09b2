"""The detector behind `--tool-call-parser`. It reads text, so only /parse_function_call uses it."""

from __future__ import annotations

from typing import Any, NoReturn

from sglang.srt.function_call.base_format_detector import BaseFormatDetector
from sglang.srt.function_call.core_types import StreamingParseResult, ToolCallItem

from xtml_grammar.format.definition import CONTENT
from xtml_grammar.parser import Turn, parse

from ..servers.settings import operator_settings


class XtmlDetector(BaseFormatDetector):
    def __init__(self) -> None:
        super().__init__()
        # SGLang would make it a stop string, and cut the turn short.
        self.eot_token = None

    def has_tool_call(self, text: str) -> bool:
        return bool(_parse(text).calls)

    def detect_and_parse(self, text: str, tools: list[Any]) -> Any:
        turn = _parse(text)
        calls = [
            ToolCallItem(tool_index=index, name=call.name, parameters=call.arguments)
            for index, call in enumerate(turn.calls)
        ]
        return StreamingParseResult(normal_text=turn.message[CONTENT], calls=calls)

    # These three keep SGLang from building a constraint of its own.

    def supports_structural_tag(self) -> bool:
        return False

    def parses_required_natively(self) -> bool:
        return True

    def structure_info(self) -> NoReturn:
        raise NotImplementedError("the grammar comes from the whole request")


def _parse(text: str) -> Turn:
    request = {"thinking": {"type": "disabled"}}
    return parse(text, request, format=operator_settings().format(), stop_reason="stop")
