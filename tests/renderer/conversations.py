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

# The reasoning "Hm, so." as OpenRouter, LiteLLM, LobeChat and Ollama put it on a message.
REASONINGS = [
    {
        "reasoning_details": [
            {"type": "reasoning.summary", "summary": "In short."},
            {"type": "reasoning.text", "text": "Hm, ", "signature": "s"},
            {"type": "reasoning.encrypted", "data": "x"},
            {"type": "reasoning.text", "text": "so."},
        ]
    },
    {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm, so."}]},
    {"reasoning": "Hm, so.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm, so."}]},
    {"thinking_blocks": [{"type": "thinking", "thinking": "Hm, so.", "signature": "s"}]},
    {"thinking": {"content": "Hm, so.", "signature": "s"}, "thinking_blocks": None},
    {"thinking": "Hm, so."},
]
SEALED_REASONINGS = [
    {"reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]},
    {"thinking_blocks": [{"type": "redacted_thinking", "data": "x"}]},
    {"thinking": {"content": "", "signature": "s"}},
]
