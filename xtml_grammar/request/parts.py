"""The parts of a message's content: text, and the media that the model can see."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.errors import RequestError, brief
from xtml_grammar.format.definition import CONTENT, REASONING
from xtml_grammar.request.fields import read_list, read_object, read_objects, read_text
from xtml_grammar.request.model import Conversation

# Each type of part that is text, and the field that holds it.
_TEXT_FIELDS = {
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    **dict.fromkeys(("reasoning_text", "summary_text"), "text"),
    "refusal": "refusal",
    # All tools are declared already, so a reference to one is only its name, as on vLLM.
    "tool_reference": "name",
}
# A video takes the place of one image, as on SGLang.
_MEDIA = ("image_url", "image", "input_image", "video_url")
# Where servers, routers and clients put a message's reasoning. The first with text counts.
_BLOCK_FIELDS = ("reasoning_details", "thinking_blocks", "thinking")
REASONING_FIELDS = (REASONING, "reasoning", *_BLOCK_FIELDS)
# The fields of a block of reasoning that hold its text, and those that only label it.
_BLOCK_TEXT = ("text", "thinking", "content")
_BLOCK_LABELS = ("type", "id", "index", "format", "duration")
ENCRYPTED = "is encrypted reasoning, which only its server can read; send the reasoning's text too"
_CHAT_MESSAGE_FIELDS = ("role", "name", CONTENT, "refusal", *REASONING_FIELDS)


def content_parts(message: Mapping[str, Any], field: str, place: str) -> list[str | None]:
    """The text of each part of a message's field; None stands for an image or a video."""
    content = message.get(field)
    if field == REASONING and not content:
        content = message.get("reasoning") or _reasoning_in_blocks(message, place)
    if isinstance(content, str):
        return [content] if content else []
    if content is None:
        if field == CONTENT and message.get("audio"):
            raise RequestError(f"{place}.audio", "a prompt can't hold audio")
        return []
    place = f"{place}.{field}"
    return [_text(part, f"{place}[{i}]") for i, part in enumerate(_listed(content, place))]


def _reasoning_blocks(message: Mapping[str, Any], field: str, place: str) -> list[dict[str, Any]]:
    value = jsontext.plain(message[field])
    if isinstance(value, (list, tuple)):
        return [block for block, _ in read_objects(value, f"{place}.{field}")]
    return [value] if isinstance(value, dict) else [text_part(value)] if type(value) is str else []


def _reasoning_in_blocks(message: Mapping[str, Any], place: str) -> str:
    """The text itself, or else its summary."""
    for field in _BLOCK_FIELDS:
        if field in message:
            blocks = _reasoning_blocks(message, field, place)
            for names in (_BLOCK_TEXT, ("summary",)):
                texts = [block.get(name) for block in blocks for name in names]
                if text := "".join(text for text in texts if isinstance(text, str)):
                    return text
    return ""


def refuse_encrypted_reasoning(message: Mapping[str, Any], place: str) -> None:
    """For a message whose reasoning has no text: any data left in its blocks is encrypted."""
    for field in _BLOCK_FIELDS:
        if field in message:
            for block in _reasoning_blocks(message, field, place):
                if any(value for name, value in block.items() if name not in _BLOCK_LABELS):
                    raise RequestError(f"{place}.{field}", ENCRYPTED)


def added_channels(message: Mapping[str, Any]) -> dict[str, Any]:
    """The texts of a parsed message's channels that an edited definition adds."""
    return {
        field: text
        for field, text in message.items()
        if field not in _CHAT_MESSAGE_FIELDS and text and isinstance(text, str)
    }


def joined_text(message: Mapping[str, Any], field: str, place: str) -> str:
    if (content := message.get(field)) and type(content) is str:
        return content
    return "".join(filter(None, content_parts(message, field, place)))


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
    field = _TEXT_FIELDS[kind]
    if kind == "tool_reference" and part.get(field) is None and "tool_name" in part:
        field = "tool_name"
    return read_text(part.get(field), f"{place}.{field}")
