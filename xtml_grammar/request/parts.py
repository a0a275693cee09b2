"""The parts of a message's content: text, and the media that the model can see."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CONTENT, REASONING
from xtml_grammar.request.fields import read_list, read_object, read_text
from xtml_grammar.request.model import Conversation

# Each type of part that is text, and the fields that may hold it.
_TEXT_FIELDS = {
    "text": ("text",),
    "input_text": ("text",),
    "output_text": ("text",),
    "reasoning_text": ("text",),
    "summary_text": ("text",),
    "refusal": ("refusal",),
    # All tools are declared already, so a reference to one is only its name, as on vLLM.
    "tool_reference": ("name", "tool_name"),
}
# A video takes the place of one image, as on SGLang.
_MEDIA = ("image_url", "image", "input_image", "video_url")


def content_parts(message: Mapping[str, Any], field: str, place: str) -> list[str | None]:
    """The text of each part of a message's field; None stands for an image or a video."""
    content = message.get(field)
    if field == REASONING and not content:
        content = message.get("reasoning")
    if isinstance(content, str):
        return [content] if content else []
    if content is None:
        if field == CONTENT and message.get("audio"):
            raise RequestError(f"{place}.audio", "a prompt can't hold audio")
        return []
    place = f"{place}.{field}"
    return [_text(part, f"{place}[{i}]") for i, part in enumerate(_listed(content, place))]


def joined_text(message: Mapping[str, Any], field: str, place: str) -> str:
    return "".join([part or "" for part in content_parts(message, field, place)])


def chat_parts(content: Any, place: str, conversation: Conversation | None) -> list[Any]:
    """Another API's content as Chat parts. A `conversation` keeps a fault for the renderer."""
    if content is None or isinstance(content, str):
        return [text_part(content)] if content else []
    try:
        return [chat_part(part, f"{place}[{i}]") for i, part in enumerate(_listed(content, place))]
    except RequestError as error:
        if conversation is None:
            raise
        conversation.refuse_prompt(error.field, error.reason)
        return []


def chat_part(entry: Any, place: str) -> dict[str, Any]:
    text = _text(entry, place)
    if text is not None:
        return text_part(text)
    part = read_object(entry, place)
    if part["type"] in ("image_url", "video_url"):
        return part
    url = part.get("image_url") or part.get("file_id")
    if part.get("source") is not None:
        source = read_object(part["source"], f"{place}.source")
        url = source.get("url") or source.get("file_id")
        url = url or f"data:{source.get('media_type')};base64,{source.get('data')}"
    return {"type": "image_url", "image_url": {"url": url}}


def text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _listed(content: Any, place: str) -> Any:
    try:
        return read_list(content, place)
    except RequestError:
        reason = f"must be a string or a list of parts, not {brief(content)}"
        raise RequestError(place, reason) from None


def _text(entry: Any, place: str) -> str | None:
    if isinstance(entry, str):
        return entry
    part = read_object(entry, place)
    kind = part.get("type")
    if kind in _MEDIA:
        return None
    if not isinstance(kind, str) or kind not in _TEXT_FIELDS:
        raise RequestError(place, f"a prompt holds text, images and videos, not {brief(kind)}")
    fields = _TEXT_FIELDS[kind]
    field = next((name for name in fields if part.get(name) is not None), fields[0])
    return read_text(part.get(field), f"{place}.{field}")
