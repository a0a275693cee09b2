"""How to rewrite a tool so that a relaxation goes away."""

from __future__ import annotations

# What the inspection finds by itself.
NOT_STRICT = "is false, so any arguments are allowed"
REFUSED_ALONE = "the engine refuses it, even alone"
REFUSED_TOGETHER = "the engine takes each tool alone, but refuses them together"
SLOW_INDEX = "their index would take over a minute to build, which is refused by default"

_HARMLESS = "Nothing, unless values must hold such text."
_STAGED = "Or use the staged matcher."

# Where the reason says more than the keyword. The first words that occur in a reason decide.
_BY_REASON = {
    NOT_STRICT: "Leave `strict` out, or set it to true.",
    REFUSED_ALONE: f"Split the tool, or flatten its nested and recursive values. {_STAGED}",
    REFUSED_TOGETHER: f"Offer fewer tools at once, or narrow them in `tool_choice`. {_STAGED}",
    SLOW_INDEX: f'Offer fewer tools at once, or use `kind="cfg"`. {_STAGED}',
    "is ignored": "Correct the keyword as the note says, or remove it.",
    "a provider runs": "Declare it as a function tool, and run it yourself.",
    "too many to track": f"Split the tool, or group related arguments into objects. {_STAGED}",
    "over the limit": f"Lower the bound, or raise the option `length_limit`. {_STAGED}",
    "spells a marker": "Rename the constant, or set the option `spelled_markers`.",
    "<|": _HARMLESS,
    "lone <": _HARMLESS,
    "U+0000": _HARMLESS,
    "bounds recursion": "Give every value a type, and unroll recursion to the depth that you need.",
    "can't be negated": "Say what is allowed, rather than what is not.",
    "under it": "Say what is allowed, rather than what is not.",
    "too complex": "Split the schema into smaller tools, and flatten its unions.",
}

_BY_KEYWORD = {
    "uniqueItems": "List the few possible items in an `enum`, or drop repeats in the tool.",
    "contains minContains maxContains": "Make the needed item a member of its own.",
    "minItems maxItems": "Lower the count or simplify the items, or check the count in the tool.",
    "minProperties maxProperties": "Name the keys in `properties`, and list them in `required`.",
    "minLength maxLength": "Lower the bound, or keep only one of it and the pattern or format.",
    "pattern": "Use a short regex without lookbehinds, backreferences, flags or large counts.",
    "format": "Use a `pattern` that says what you need, or check the value in the tool.",
    "multipleOf": "Use an integer that counts the steps.",
    "minimum maximum exclusiveMinimum exclusiveMaximum": "Use bounds with fewer digits.",
    "enum const": "List fewer or shorter values, or take free text and check it in the tool.",
    "oneOf anyOf": "Give each branch a required key with a `const` of its own, and use `anyOf`.",
    "allOf": "Merge the branches into one schema.",
    "not": "Say what is allowed, rather than what is not.",
    "if then else dependencies dependentRequired dependentSchemas": (
        "Write each case as a branch of `anyOf`, or as a tool of its own."
    ),
    "properties required": "Name fewer keys, or split the tool.",
    "patternProperties propertyNames additionalProperties": (
        "Name the keys in `properties`, or take an array of key and value pairs."
    ),
    "unevaluatedProperties": "Put `additionalProperties` in each branch instead.",
    "unevaluatedItems": "Use `items` and `prefixItems` instead.",
    "$ref $dynamicRef $recursiveRef": "Point it at a schema under `$defs`, or write that in place.",
}
_KEYWORD_ADVICE = {name: advice for names, advice in _BY_KEYWORD.items() for name in names.split()}
_OTHERWISE = "Choose an engine that has no such note, or check the calls with `validate`."


def advice_on(keyword: str, reason: str) -> str:
    fitting = (advice for words, advice in _BY_REASON.items() if words in reason)
    return next(fitting, None) or _KEYWORD_ADVICE.get(keyword, _OTHERWISE)
