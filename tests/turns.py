"""Writes requests and turns without the library's help, so that tests judge it independently.

A turn is a list of segments, each tokenized on its own. A `Marker` is a control token.
"""

import json


class Marker(str):
    pass


OPEN, CLOSE, SEP, END = map(Marker, ("<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"))
TYPES = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}
TYPES |= {list: "array", dict: "object"}


def start(tag, **attributes):
    head = [tag]
    for name, value in attributes.items():
        head += [f" {name}", '="', str(value).replace("&", "&amp;").replace('"', "&quot;"), '"']
    return [OPEN, *head, SEP]


def end(tag):
    return [CLOSE, tag, SEP]


def element(tag, *body, **attributes):
    return [*start(tag, **attributes), *body, *end(tag)]


def dump(value, compact=False):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":") if compact else None)


def argument(key, value, compact=False):
    body = value if isinstance(value, str) else dump(value, compact)
    return element("argument", body, key=key, type=TYPES[type(value)])


def raw_argument(key, kind, *body):
    return element("argument", *body, key=key, type=kind)


def call(name, arguments=(), index=1, compact=False):
    """`arguments` is a dict, or segments."""
    if isinstance(arguments, dict):
        arguments = [s for key, value in arguments.items() for s in argument(key, value, compact)]
    return element("call", *arguments, tool=name, index=index)


def turn(*calls, think="Hm.", response=""):
    """What a model generates after the prompt. With `think=None`, thinking is off."""

    def body(text):
        return [text] if isinstance(text, str) else text

    segments = [] if think is None else [*body(think), *end("think"), *start("response")]
    segments += [*body(response), *end("response")]
    segments += element("tools", *(s for one in calls for s in one)) if calls else []
    return [*segments, *end("message"), END]


def text(segments):
    return "".join(segments)


def ids(segments, tokenizer):
    controls = tokenizer.control_tokens
    pieces = ([controls[s]] if isinstance(s, Marker) else tokenizer.encode(s) for s in segments)
    return [token for piece in pieces for token in piece]


def tool(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def members(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def chat(**fields):
    return {"messages": [{"role": "user", "content": "Go."}], **fields}


def tool_request(parameters, **fields):
    return chat(tools=[tool("f", parameters)], tool_choice="required") | fields


def answer_format(schema, **more):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, **more}}


def answer_request(schema, **fields):
    return chat(response_format=answer_format(schema), **fields)


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
FIND = members(
    ["query"],
    query=STRING,
    limit={"type": "integer", "minimum": 1, "maximum": 50},
    tag={"type": ["string", "null"]},
    globs={"type": "array", "items": STRING},
) | {"additionalProperties": False}
TOOLS = [tool("find", FIND), tool("now", members())]
