"""How to rewrite a tool so that a relaxation goes away."""

from __future__ import annotations

from xtml_grammar.relaxation import Code

_STAGED = "Or use the staged matcher."
_FEWER_MEMBERS = f"Split the tool, or group related arguments into objects. {_STAGED}"
_SIMPLER = "Split the schema into smaller tools, and flatten its unions."

# For a code that is not here, the keyword that was relaxed says more.
_BY_CODE: dict[Code, str] = {
    "not_strict": "Leave `strict` out, or set it to true.",
    "server_tool": "Declare it as a function tool, and run it yourself.",
    "ignored_keyword": "Correct the keyword as the note says, or remove it.",
    "unsatisfiable": "Correct the schema, so that some value fits it.",
    "call_count": "Nothing, unless a turn needs another number of calls.",
    "too_complex": _SIMPLER,
    "over_length_limit": f"Lower the bound, or raise the option `length_limit`. {_STAGED}",
    "not_negatable": "Say what is allowed, rather than what is not.",
    "may_repeat": _FEWER_MEMBERS,
    "fixed_order": _FEWER_MEMBERS,
    "bounded_depth": "Give every value a type, and unroll recursion to the depth that you need.",
    "uncounted_tokens": f"Choose an engine that counts tokens. {_STAGED}",
    "ambiguous_start": "Nothing, unless text beside calls must start as JSON does.",
    "spells_marker": "Rename the constant, or set the option `spelled_markers`.",
    "marker_text": "Nothing, unless values must hold such text.",
    "spellable_markers": "Use the helpers in `backends.outlines`.",
    "engine_gave_up": _SIMPLER,
    "refused_alone": f"Split the tool, or flatten its nested and recursive values. {_STAGED}",
    "refused_together": f"Offer fewer tools at once, or narrow them in `tool_choice`. {_STAGED}",
    "slow_index": f'Offer fewer tools at once, or use `kind="cfg"`. {_STAGED}',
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


def advice_on(code: Code, keyword: str) -> str:
    return _BY_CODE.get(code) or _KEYWORD_ADVICE.get(keyword, _OTHERWISE)
