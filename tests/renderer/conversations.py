"""Conversations that the renderer's tests share."""

from tests.turns import INTEGER, OPEN, TOOLS, answer_format, members, tool

PLAIN = {"thinking": {"type": "disabled"}}


def calling(*calls, ids=None):
    entries = [
        {
            "id": ids[n] if ids else f"c{n}",
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        for n, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": entries}


def result(identity, content, **more):
    return {"role": "tool", "tool_call_id": identity, "content": content, **more}


AGENT = {
    "tools": TOOLS,
    "tool_choice": "required",
    "response_format": answer_format(members(n=INTEGER)),
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "name": 'A"nn', "content": f"What is {OPEN}?"},
        {"role": "system", "tools": [tool("late", members())]},
        calling(("find", '{"query": "cats", "limit": 1}'), ("late", "")),
        result("c1", "two"),
        result("c0", "one"),
        {"role": "assistant", "content": "Done."},
    ],
}
