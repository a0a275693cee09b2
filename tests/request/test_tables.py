"""Each API's table against the request types of its SDK: no field or type is passed over."""

import collections.abc
import typing
from functools import cache
from typing import Any, NamedTuple

import pytest
import typing_extensions
from anthropic.types import message_create_params as anthropic
from anthropic.types.beta import message_create_params as anthropic_beta
from openai.types.beta import response_create_params as responses_beta
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses

from xtml_grammar import RequestError, read_request, render
from xtml_grammar.request.apis import APIS
from xtml_grammar.request.reader import SERVER_FIELDS
from xtml_grammar.request.tool_kinds import is_server_tool

ASKED = [{"role": "user", "content": "Go."}]
BODIES = {
    "chat": [chat.CompletionCreateParamsStreaming],
    "responses": [
        responses.ResponseCreateParamsStreaming,
        responses_beta.ResponseCreateParamsStreaming,
    ],
    "anthropic": [
        anthropic.MessageCreateParamsStreaming,
        anthropic_beta.MessageCreateParamsStreaming,
    ],
}
# The first two hold a JSON Schema, and the last a tool, whose fields are listed under `tools`.
NOT_ENTERED = ("input_schema", "parameters", "definition")
# The first value that the SDK lists for these is the harmless one.
TELLING_VALUES = {"modalities": ["audio"], "context": "current_turn", "mode": "pro"}
TELLING_VALUES |= {"display": "titles"}
hints = cache(typing_extensions.get_type_hints)


class Word(NamedTuple):
    holder: str
    word: str
    # A body that has the field or the type, and the same body without it.
    with_it: Any
    without_it: Any


def choices(hint):
    """The plain types that a hint admits, each with whether it stands in a list."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if isinstance(hint, typing.TypeAliasType | typing_extensions.TypeAliasType):
        yield from choices(hint.__value__)
    elif origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        yield from ((plain, True) for plain, _ in choices(arguments[0]))
    elif origin in (None, dict, typing.Literal):
        yield hint, False
    else:
        for argument in arguments:
            yield from choices(argument)


def required(kind):
    marked = typing_extensions.get_type_hints(kind, include_extras=True)
    return [name for name, hint in marked.items() if typing.get_origin(hint) is typing.Required]


def example(hint, whole=False):
    plain, is_list = next(choices(hint))
    if typing_extensions.is_typeddict(plain):
        names = hints(plain) if whole else {*required(plain), *{"type"} & hints(plain).keys()}
        value = {name: example(hints(plain)[name], whole) for name in names}
    elif typing.get_origin(plain) is typing.Literal:
        value = typing.get_args(plain)[0]
    else:
        value = {str: "x", bool: True, int: 1, float: 1.0}.get(plain, {})
    return [value] if is_list else value


def classes_of(table):
    """The class of each word by its holder. A setting's own path makes its sections honoured."""
    found = {}
    read = (*table.switches, *table.efforts, *table.budgets, *table.answer_formats)
    for name, paths in (("honoured", read), ("refused", table.refusals)):
        for path in paths:
            holder, _, field = path.rpartition(".")
            found[holder, field] = name
    for name in ("honoured", "refused", "without_effect"):
        for holder, words in getattr(table, name).items():
            for word in words.split():
                assert found.setdefault((holder, word), name) == name, (holder, word)
    return found | {("", field): "left out" for field in SERVER_FIELDS}


def walk(kind, holder, body_around, classes, depth=0):
    """The words of a type, and those inside its honoured fields."""
    plain, fields = example(kind), hints(kind)
    for tag in typing.get_args(next(choices(fields["type"]))[0]) if "type" in fields else ():
        is_honoured = classes.get((holder, f"<{tag}>")) == "honoured"
        if not is_honoured and holder in ("tools", "tool_choice") and is_server_tool(tag):
            return  # Every such tool is left out, and listed as a relaxation.
        yield Word(holder, f"<{tag}>", body_around(plain | {"type": tag}), None)
        if not is_honoured:
            return
    for name in fields.keys() - {"type"}:
        value = TELLING_VALUES.get(name) or example(fields[name], name != "input")
        without = {key: given for key, given in plain.items() if key != name}
        yield Word(holder, name, body_around(plain | {name: value}), body_around(without))
        if classes.get((holder, name)) != "honoured" or name in NOT_ENTERED or depth > 4:
            continue
        for inner, is_list in choices(fields[name]):
            if typing_extensions.is_typeddict(inner):

                def around(value, name=name, is_list=is_list):
                    return body_around(plain | {name: [value] if is_list else value})

                yield from walk(inner, name, around, classes, depth + 1)


@cache
def words(api):
    classes = classes_of(APIS[api].FIELDS)
    start = {"input": "Go."} if api == "responses" else {"messages": ASKED}

    def around(body):
        is_minimal = body.get("messages") == example(BODIES[api][0]).get("messages")
        return start | body | (start if is_minimal and api != "responses" else {})

    found = [word for kind in BODIES[api] for word in walk(kind, "", around, classes)]
    return [(classes.get(word[:2]), word) for word in found]


def prompt(body, api):
    try:
        return render(read_request(body, api=api)).text
    except RequestError:
        return None


@pytest.mark.parametrize("api", APIS)
def test_every_field_and_type_of_the_sdk_is_classed(api):
    assert len({word[:2] for _, word in words(api)}) > 80
    assert sorted({word[:2] for found, word in words(api) if found is None}) == []


@pytest.mark.parametrize("api", APIS)
def test_what_is_classed_as_refused_gives_no_prompt(api):
    refused = [word for found, word in words(api) if found == "refused"]
    assert refused and [word for word in refused if prompt(word.with_it, api)] == []


@pytest.mark.parametrize("api", APIS)
def test_what_is_classed_as_without_effect_has_none(api):
    passed = [word for found, word in words(api) if found == "without_effect" and word.without_it]
    prompts = [(prompt(w.with_it, api), prompt(w.without_it, api), w) for w in passed]
    assert sum(bool(ours) for ours, _, _ in prompts) > 30
    assert [word for ours, plain, word in prompts if ours != plain] == []


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"thread": {"type": "continue", "previous_message_id": "m"}}, "thread.type"),
        ({"reasoning": {"context": "current_turn"}}, "reasoning.context"),
        ({"thinking": {"type": "adaptive", "display": "titles"}}, "thinking.display"),
    ],
)
def test_a_refusal_holds_whichever_api_a_body_is_taken_for(fields, field):
    for start in ({"messages": ASKED}, {"messages": ASKED, "system": "S"}, {"input": "Go."}):
        with pytest.raises(RequestError) as refusal:
            render(start | fields)
        assert refusal.value.field == field


def test_a_data_sets_columns_are_no_settings():
    columns = {"thread": "t1", "audio": "a.wav", "prompt": "Go.", "conversation": 7}
    assert render({"messages": ASKED} | columns).text == render({"messages": ASKED}).text


@pytest.mark.parametrize(
    "declared",
    [{"type": "function", "parameters": {}}, {"type": "custom"}, {"input_schema": {}}],
)
def test_a_tool_that_only_code_may_call_is_left_out(declared):
    def read(callers):
        return read_request([declared | {"name": "f", "allowed_callers": callers}])

    assert list(read(["programmatic", "direct"]).tools) == ["f"]
    barred = read(["code_execution_20250825"])
    assert not barred.tools and barred.server_tools[0].field == "tools[0].allowed_callers"
