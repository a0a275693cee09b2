"""Requests, turns and a client's view of replies, for the servers' tests and the gateway's."""

WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather now.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "unit": {"enum": ["C", "F"]}},
            "required": ["city"],
        },
    },
}
CLOCK = {
    "type": "function",
    "function": {
        "name": "clock",
        "description": "The time.",
        "parameters": {"type": "object", "properties": {}},
    },
}
ANSWER = {
    "type": "json_schema",
    "json_schema": {
        "name": "verdict",
        "schema": {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]},
    },
}
CITY_CODE = {"syntax": "regex", "definition": "[A-Z]{3}"}
# A custom tool, as Chat Completions and as the Responses API declare it.
CHAT_AIRPORT = {
    "type": "custom",
    "custom": {"name": "airport", "format": {"type": "grammar", "grammar": CITY_CODE}},
}
AIRPORT = {"type": "custom", "name": "airport", "format": {"type": "grammar", **CITY_CODE}}
USER = {"role": "user", "content": "Weather in Oslo?"}


def named(name):
    return {"type": "function", "function": {"name": name}}


def late(*tools, role="system", **fields):
    return {"messages": [USER, {"role": role, "content": "", "tools": list(tools), **fields}]}


def _answer(**spec):
    return {"response_format": {"type": "json_schema", "json_schema": spec}}


# Each refusal of Moonshot's contract, and the field that our message names.
REFUSALS = [
    ({"tools": [WEATHER], "tool_choice": "sometimes"}, "tool_choice"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"tools": [WEATHER], "tool_choice": named("clock")}, "tool_choice.function.name"),
    ({"response_format": {"type": "yaml"}}, "response_format.type"),
    ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
    (_answer(schema={}), "response_format.json_schema.name"),
    (_answer(name="a"), "response_format.json_schema.schema"),
    (_answer(name="a", schema=[]), "response_format.json_schema.schema"),
    (_answer(name="a", schema={}, strict="yes"), "response_format.json_schema.strict"),
    ({"thinking": {"type": "enabled", "keep": "last"}}, "thinking.keep"),
    (late(CLOCK, role="user"), "messages[1].tools"),
    (late(CLOCK, role="assistant"), "messages[1].tools"),
    (late(CLOCK, content="More tools"), "messages[1].tools"),
    (late(tools="clock"), "messages[1].tools"),
    (late({"type": "retrieval", "function": {"name": "a"}}), "messages[1].tools[0].type"),
    (late(named("files.read")), "messages[1].tools[0].function.name"),
    ({"tools": [CLOCK, CLOCK]}, "tools[1].function.name"),
    ({"tools": [CLOCK], **late(CLOCK)}, "messages[1].tools[0].function.name"),
    ({"messages": [USER, {"role": "tool", "content": "5"}]}, "messages[1].tool_call_id"),
    ({"messages": [{"role": "narrator", "content": "Hi"}]}, "messages[0].role"),
    ({"thinking": {"effort": "heroic"}}, "thinking.effort"),
]


def ask(client, request, stream=False):
    """The reply as (message, finish reason), through the `openai` client. Call ids are counted."""
    fields = {"messages": [USER], **request}
    reply = client.chat.completions.create(
        model="k3", messages=fields.pop("messages"), stream=stream, extra_body=fields
    )
    if stream:
        chunks = list(reply)
        assert len({chunk.id for chunk in chunks}) == 1
        choices = [choice for chunk in chunks for choice in chunk.choices]
        parts = [choice.delta for choice in choices]
    else:
        choices, parts = reply.choices, [reply.choices[0].message]
    message = {"role": "assistant", "reasoning_content": "", "content": ""}
    for part in (part.model_dump() for part in parts):
        message["reasoning_content"] += part.get("reasoning_content") or part.get("reasoning") or ""
        message["content"] += part["content"] or ""
        for call in part["tool_calls"] or ():
            calls = message.setdefault("tool_calls", [])
            if call["id"]:
                function = {"name": call["function"]["name"], "arguments": ""}
                calls.append({"id": f"call_{len(calls)}", "type": "function", "function": function})
            function = calls[call["index"] if stream else -1]["function"]
            function["arguments"] += call["function"]["arguments"]
    return message, choices[-1].finish_reason
