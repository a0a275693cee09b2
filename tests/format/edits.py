"""Edits of the definition: those that are honoured, those that are refused, and random ones."""

import re

from xtml_grammar.format.loader import packaged

SOURCE = packaged("xtml.lark")
CLOSE_RULE, ATTRIBUTE_RULE = "CLOSE tag SEP", '" " label "=\\"" filling "\\""'
TYPES = '"string" | "number" | "boolean" | "null" | "object" | "array"'
CONTENT, REASONING = "content:           TEXT?", "reasoning_content: TEXT?"
RESPONSE = 'SEP content close{"response"}'


def edited(*changes, source=SOURCE):
    """A change is a line to add, or a pair of old and new text."""
    for change in changes:
        if isinstance(change, str):
            source += change + "\n"
        else:
            assert change[0] in source, change
            source = source.replace(*change)
    return source


def notes(body, use="response notes? tools", replacing="response tools"):
    return (replacing, use), f'notes: OPEN "notes" SEP {body} close{{"notes"}}'


def role(head='"message" attribute{"role", "critic"}', body="content", tag="message"):
    return (
        "| result)",
        "| result | critic)",
    ), f'critic: OPEN {head} SEP {body} close{{"{tag}"}} END'


HONOURED = {
    "nothing": (),
    "a choice of literals": (*notes("level"), 'level: "low" | "high"'),
    "a required choice": notes('("low" | "high")', "response notes tools"),
    "a regex": notes(r"/[0-9]{1,3}%/"),
    "a regex with flags": notes(r"/low\d?/i"),
    "a length": notes("/.{2,12}/s"),
    "rules and terminals": (*notes("words"), 'words: WORD (" " WORD)*', 'WORD: ("a".."z")+'),
    "an imported terminal": (*notes('(INT "%")'), "%import common.INT"),
    "a channel before the reasoning": notes("TEXT?", "notes think?", "think?"),
    "a channel before the response": notes("TEXT?", "think? notes?", "think?"),
    "a channel after the calls": notes("TEXT", "tools? notes", "tools?"),
    "non-empty content": ((CONTENT, "content: TEXT"),),
    "non-empty reasoning": ((REASONING, "reasoning_content: TEXT"),),
    "reasoning as a regex": ((REASONING, "reasoning_content: /[A-Z][a-z]*\\./"),),
    "a response of literals": ((RESPONSE, 'SEP ("low" | "high")? close{"response"}'),),
    "required reasoning": (("think? ", "think "),),
    "an optional response": ((" response ", " response? "),),
    "required calls": (("tools?", "tools"),),
    "one call": (("call+", "call"),),
    "up to two calls": (("call+", "call~1..2"),),
    "two calls or more": (("call+", "call call+"),),
    "any number of calls": (("call+", "call*"),),
    "type names": ((TYPES, '"str" | "num" | "bool" | "none" | "dict" | "list"'),),
    "type names in another order": (('"string" | "number"', '"number" | "string"'),),
    "a small index": (("/[1-9][0-9]{0,3}/", '"1" | "2"'),),
    "tag names": (('"think"', '"ponder"'), ('"call"', '"invoke"'), ('"message"', '"turn"')),
    "labels": (('attribute{"key"', 'attribute{"param"'), ('{"role", "user"}', '{"role", "human"}')),
    "a fixed attribute": (('OPEN "response"', 'OPEN "response" attribute{"to", "all"}'),),
    "one in a call": (('OPEN "call"', 'OPEN "call" attribute{"v", "2"}'),),
    "a slash in end tags": ((CLOSE_RULE, 'CLOSE "/" tag SEP'),),
    "words around end tags": ((CLOSE_RULE, 'CLOSE "end " tag "_tag" SEP'),),
    "single quotes": ((ATTRIBUTE_RULE, '" " label "=\'" filling "\'"'),),
    "other punctuation": ((ATTRIBUTE_RULE, '", " label ": \\"" filling "\\""'),),
    "a result's index first": (
        (
            '"tool"} attribute{"tool", TOOL} attribute{"index", INDEX}',
            '"tool"} attribute{"index", INDEX} attribute{"tool", TOOL}',
        ),
    ),
    "a role": role(),
    "a role with its own tag": role(
        '"review" attribute{"name", NAME}', '("low" | "high")', "review"
    ),
    "what only shapes Lark's tree": (
        ("tool_calls:        call+", "?tool_calls.2: (call)+ -> calls"),
    ),
}

# The rule that is blamed, a word of the advice, and the changes.
REFUSED = [
    ("syntax", "Unexpected", ("start:", "start")),
    ("syntax", "missing", ("call+", "missing+")),
    ("syntax", "template arguments", ('SEP value close{"json"}', 'SEP value{"json"}')),
    ("syntax", "not defined", ("KEY:    QUOTED", "KEY: UNKNOWN")),
    ("syntax", "notation", ('| "&quot;")', '|? "&quot;")')),
    ("syntax", "more than once", "key: KEY"),
    ("syntax", "%import", '%ignore " "'),
    ("syntax", "%import", "%extend value: KEY"),
    ("start", "new role", ("result)*", "result)+")),
    ("start", "new role", ("system | ", "")),
    ("spare", "delete", 'spare: "x"'),
    ("SPARE", "delete", 'SPARE: "x"'),
    ("assistant", "name?", *notes("TEXT", "response notes* tools")),
    ("assistant", "name?", ("response tools?", "(response | tools)")),
    ("assistant", "order", ("think? response", "response think?")),
    ("assistant", "require it", *notes("TEXT", "notes? think?", "think?")),
    ("assistant", "NAME?", ("NAME}? SEP think", "NAME} SEP think")),
    (
        "user",
        "END",
        (
            '"user"} attribute{"name", NAME}? SEP content close{"message"} END',
            '"user"} SEP content close{"message"}',
        ),
    ),
    ("user", "another tag", ('"role", "user"', '"role", "system"')),
    ("think", 'close{"think"}', ('close{"think"}', 'close{"other"}')),
    ("think", "letters", ('"think"', '"a b"')),
    ("tools", "of its own", ('"tools"', '"call"')),
    ("notes", "another name", *notes("content")),
    ("notes", "greedy", *notes("/(a)\\1/")),
    ("notes", "not empty", *notes('("a" | "")')),
    ("notes", "anchor", *notes("/^a$/")),
    ("notes", "lookahead", *notes("/(?!no)[a-z]+/")),
    ("notes", "smaller", *notes("/[ab]*a[ab]{24}/")),
    ("notes", "without <|", *notes('"<|"')),
    ("nested", "recur", *notes("nested"), 'nested: "(" nested? ")"'),
    ("notes", "strings", *notes('("a" SEP)')),
    ("critic", "role of its own", *role('"note" attribute{"role", "user"}', tag="note")),
    ("tool_calls", "call~1..3", ("call+", "call~0")),
    ("tool_calls", "call~1..3", ("call+", "call~1..500")),
    ("tool_calls", "call~1..3", ("call+", "(call TEXT)+")),
    ("call", "argument*", ("argument*", "argument+")),
    ("argument", "key TYPE", ('attribute{"key", key} ', "")),
    ("unsplit", "optional", ('"object"} SEP', '"object"}? SEP')),
    ("unsplit", "escape", ('"type", "object"', '"type", "a&b"')),
    ("value", "TEXT?", ("value: TEXT?", "value: TEXT")),
    ("key", "KEY?", ("KEY?", "KEY")),
    ("TOOL", "QUOTED", ("TOOL:   QUOTED", "TOOL: /[a-z]+/")),
    ("TYPE", "six", (' | "array"', "")),
    ("TYPE", "six", (' | "array"', ' | "array" | "integer"')),
    ("TYPE", "order", ('"string" | "number"', '"number" | "str"')),
    ("INDEX", "admit 1", ("[1-9][0-9]", "[2-9][0-9]")),
    ("TEXT", "of its own", ("[\\s\\S]", "[a-z]")),
    ("TEXT", "lookahead", ("(?!<\\|(open|close|sep|end_of_msg)\\|>)[\\s\\S]", "[\\s\\S]")),
    ("QUOTED", "attribute_escapes", (' | "&quot;"', "")),
    ("close", "CLOSE tag SEP", (CLOSE_RULE, "CLOSE SEP")),
    ("attribute", "three strings", (ATTRIBUTE_RULE, '" " label "=" filling')),
    ("SEP", "control_tokens", ('"<|sep|>"', '"<|gap|>"')),
    ("SEP", "first two", ('"<|sep|>"', '"[EOT]"')),
]

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|/(?:\\.|[^/\\])+/|\w+|[^\w\s]')
_NEW_TOKENS = ['"low"', '"/"', '"x"', "/[a-z]+/", "TEXT", "call", "content", "NAME", "SEP", "|"]
_SUFFIXES = ["?", "*", "+", "~2", "~1..2"]


def mutated(random):
    """Some honoured edits together, and mostly one more change of a single token."""
    source = re.sub(r"(?m)^//.*", "", SOURCE)
    for changes in random.sample(list(HONOURED.values()), random.randint(0, 3)):
        if all(isinstance(change, str) or change[0] in source for change in changes):
            source = edited(*changes, source=source)
    tokens = list(_TOKEN.finditer(source))
    token, other = random.choice(tokens), random.choice(tokens)[0]
    new = random.choice(
        [
            token[0],
            "",
            other,
            random.choice(_NEW_TOKENS),
            f"{token[0]} {random.choice(_NEW_TOKENS)}",
            token[0] + random.choice(_SUFFIXES),
        ]
    )
    return source[: token.start()] + new + source[token.end() :]
