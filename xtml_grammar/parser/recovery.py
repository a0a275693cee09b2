"""Makes a turn of a message that a provider parsed: checks it, and recovers what leaked into it."""

from __future__ import annotations

import re
from typing import Any

from xtml_grammar import jsontext
from xtml_grammar.caching import bounded
from xtml_grammar.errors import brief
from xtml_grammar.format.definition import CALLS, CONTENT, REASONING, Format
from xtml_grammar.parser.channels import body_problems, count_problems
from xtml_grammar.parser.draft import MessageDraft
from xtml_grammar.parser.leaks import Recovery, recover
from xtml_grammar.parser.quoting import Quoting
from xtml_grammar.parser.result import Turn, turn_of, written_answer
from xtml_grammar.problem import Problem
from xtml_grammar.request import ReplyChoice, Request, past_calls
from xtml_grammar.request.apis.base import OUTPUT
from xtml_grammar.request.calls import arguments_text
from xtml_grammar.request.parts import joined_text

# Other models put their reasoning between these tags, and some providers wrap K3's in them too.
_THINK_START, _THINK_END = "<think>", re.compile("</think>")


def turn_of_reply(message: dict[str, Any], choice: ReplyChoice, request: Request) -> Turn:
    finish_reason = choice.finish_reason
    draft = MessageDraft(request.format, CONTENT)
    texts = {field: joined_text(message, field, OUTPUT) for field in draft.texts}
    if not texts[CONTENT] and isinstance(message.get("refusal"), str):
        texts[CONTENT] = message["refusal"]
    if isinstance(message.get("name"), str):
        draft.name = message["name"]
    source = _recover_leaks(texts, draft, request)
    draft.texts = {field: [text] for field, text in texts.items()}
    is_cut, end = finish_reason == "length", len(source)
    count = _add_calls(message, choice, draft, end)
    if is_cut:
        draft.problems.append(Problem("truncated", end, "the turn is cut off", "its end"))
    else:
        _check_channels(texts, draft, request, end)
    # OpenAI's own API says "stop" after the call that a named tool_choice forces.
    if finish_reason == "stop" and count and not request.named_tool:
        said = 'the reply has calls, but its finish reason means "stop"'
        draft.problems.append(Problem("wrong_finish_reason", end, said, CALLS))
    elif finish_reason == CALLS and not draft.attempts:
        said = "the reply has no call, but its finish reason says that it has"
        draft.problems.append(Problem("wrong_finish_reason", end, said, "stop"))
    return turn_of(draft, request.format.marker_pattern.split(source), not is_cut, request)


def _recover_leaks(texts: dict[str, str], draft: MessageDraft, request: Request) -> str:
    """Puts leaked text and calls in their places. Returns the text that positions refer to."""
    format, reasoning, content = request.format, texts[REASONING], texts[CONTENT]
    source = content
    if format.marker_pattern.search(reasoning):
        found = recover(reasoning, REASONING, format, True)
        # Markup in the reasoning ends the message only if no content follows it.
        if found.leak_position is not None and not content.strip():
            source = reasoning
            texts[REASONING], texts[CONTENT] = found.reasoning, found.content
            _take(found, draft, "reasoning")
        elif found.leak_position is not None:
            draft.problems.append(_leak(0, "reasoning"))
            if not (found.content or found.calls):
                texts[REASONING] = found.reasoning
    if format.marker_pattern.search(content):
        may_hold_reasoning = request.channels[0].field == REASONING and not reasoning
        found = recover(content, CONTENT, format, may_hold_reasoning)
        texts[REASONING] += found.reasoning
        texts[CONTENT] = found.content
        _take(found, draft, "content")
    elif (at := content.find(_bare_block(format))) >= 0:
        draft.problems.append(_leak(at, "content"))
    if "think>" in texts[CONTENT]:
        _recover_think_tags(texts, draft)
    return source


def _recover_think_tags(texts: dict[str, str], draft: MessageDraft) -> None:
    """A block that opens the content is reasoning. One elsewhere is reported, and stays."""
    content = texts[CONTENT]
    start = len(content) - len(content.lstrip())
    if opens := content.startswith(_THINK_START, start):
        reasoning, _, answer = content[start + len(_THINK_START) :].partition(_THINK_END.pattern)
        # A provider may both parse the reasoning and leave it in the content.
        if reasoning.strip() != texts[REASONING].strip():
            texts[REASONING] += reasoning
        texts[CONTENT] = answer
    elif end := Quoting(content, _THINK_END).next_unquoted(0):
        start = end.start()
    else:
        return
    said = "reasoning in <think> tags is in the content"
    at = draft.content_position + start
    draft.problems.append(Problem("leaked_markup", at, said, "plain text"))
    if opens:
        draft.content_position += len(content) - len(texts[CONTENT])


@bounded(16)
def _bare_block(format: Format) -> str:
    """How a block of calls begins once a provider has deleted its markers: `toolscall tool="`."""
    call = format.call
    attribute = f"{format.lead}{call.attributes[0].name}{format.equals}"
    return f"{format.channel(CALLS).tag}{call.tag}{attribute}"


def _leak(at: int, where: str) -> Problem:
    return Problem("leaked_markup", at, f"XTML is in the {where}", "plain text")


def _take(found: Recovery, draft: MessageDraft, where: str) -> None:
    if found.leak_position is not None:
        draft.problems += [_leak(found.leak_position, where), *found.problems]
        draft.content_position = found.content_position
        draft.calls += found.calls
        draft.attempts += found.calls


def _add_calls(message: dict[str, Any], choice: ReplyChoice, draft: MessageDraft, at: int) -> int:
    """Adds the calls that the provider parsed, and counts them."""
    leaked = {(call.name, jsontext.spaced(call.values)): call for call in draft.calls}
    given = past_calls(message, OUTPUT, in_reply=True)
    is_cut, unfinished = choice.finish_reason == "length", choice.unfinished
    ids: set[str] = set()
    for position, past in enumerate(given):
        call = draft.begin_call(past.name, at)
        # A result needs an id to name its call, so a missing or repeated id is replaced.
        if past.id and not past.id.isspace() and past.id not in ids:
            call.id = past.id
            ids.add(past.id)
        elif choice.needs_ids and past.name:
            said = f"an earlier call has the id {brief(past.id)}"
            said = said if past.id in ids else "it has no id"
            call.report("bad_call_id", at, said, "an id of its own")
        if position in choice.object_arguments:
            call.report("arguments_not_text", at, "`arguments` is an object", "JSON in a string")
        text = past.arguments
        # Only complete JSON text proves that the limit did not fall inside the last call.
        may_be_cut = is_cut and past is given[-1] and not (isinstance(text, str) and text.strip())
        if past.id in unfinished or (may_be_cut and not unfinished):
            call.spoil(at, "it is cut off", "its end")
            continue
        if not past.name:
            call.spoil(at, "it names no tool", "a tool's name")
            continue
        call.adopt(written if (written := arguments_text(past)).strip() else "{}")
        if call.is_broken:
            continue
        # A provider may both parse a block and leave it in the text. The call must run once.
        if leaked and (copy := leaked.pop((call.name, jsontext.spaced(call.values)), None)):
            copy.id = call.id
            draft.attempts.pop()
        else:
            draft.add_call(call)
    return len(given)


def _check_channels(texts: dict[str, str], draft: MessageDraft, request: Request, end: int) -> None:
    """The definition's rules, as far as a message without its tags can show them."""
    format = request.format
    for channel in request.channels:
        if channel.field == CALLS:
            if draft.attempts:
                draft.problems += count_problems(format, len(draft.attempts), end)
            elif format.is_required(channel) and format.call_count.least:
                expected = str(format.call_count)
                draft.problems.append(Problem("missing_channel", end, "there is no call", expected))
        elif channel.body.is_anything:
            continue
        elif channel.field == CONTENT:
            if texts[CONTENT] or format.is_required(channel):
                answer = written_answer(request) + texts[CONTENT]
                draft.problems += body_problems(channel, answer, draft.content_position)
        # Providers withhold the reasoning, and channels that their API does not know.
        elif texts[channel.field]:
            draft.problems += body_problems(channel, texts[channel.field], 0)
