"""Requests that are large or built to explode. Each entry makes one."""

from tests.turns import INTEGER, STRING, answer_request, chat, members, tool, tool_request


def nested(depth, wrap):
    schema = INTEGER
    for _ in range(depth):
        schema = wrap(schema)
    return schema


def chain(count, link):
    definitions = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}, n) for n in range(count)}
    return {"$defs": definitions | {f"d{count}": STRING}} | members(["a"], a={"$ref": "#/$defs/d0"})


def field(**schema):
    return tool_request(members(a=schema, b={"type": "array", "items": schema}))


def keys(count, prefix="key", schema=STRING):
    return {f"{prefix}_{n}": schema for n in range(count)}


def crossed(count):
    return {
        "allOf": [
            {"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(count)
        ]
    }


# Moonshot's own limits and more: these must compile.
LARGE = {
    "depth 30": lambda: tool_request(nested(30, lambda inner: members(["a"], a=inner))),
    "depth 90": lambda: answer_request(nested(90, lambda inner: {"type": "array", "items": inner})),
    "3,000 properties": lambda: tool_request(members(keys(3000), **keys(3000))),
    "3,000 nested properties": lambda: answer_request(members(**keys(3000))),
    "300 objects of 10 required": lambda: answer_request(
        members(**{f"o{n}": members(keys(10, f"k{n}"), **keys(10, f"k{n}")) for n in range(300)})
    ),
    "500 branches": lambda: answer_request(
        {"oneOf": [members(["k"], k={"const": f"v{n}"}, **keys(2, f"k{n}")) for n in range(500)]}
    ),
    "500 untagged branches": lambda: tool_request(
        {"anyOf": [members(**keys(2, f"k{n}")) for n in range(500)]}
    ),
    "1,000 enum values": lambda: field(enum=[f"value number {n}" for n in range(1000)]),
    "1,000 numbers": lambda: field(enum=[n * 1.5 for n in range(1000)]),
    "1,200 tools": lambda: chat(
        tools=[tool(f"t{n}", members(**keys(3, f"k{n}"))) for n in range(1200)]
    ),
    "400 linked definitions": lambda: tool_request(
        chain(400, lambda ref, n: members(["a"], a=ref))
    ),
}
EXPLOSIVE = {
    "depth 5,000": lambda: tool_request(nested(5000, lambda inner: members(a=inner))),
    "depth 300 of not": lambda: answer_request(nested(300, lambda inner: {"not": inner})),
    "depth 95 of oneOf": lambda: answer_request(
        nested(95, lambda inner: {"oneOf": [inner, {"minimum": 3}]})
    ),
    "deep constant": lambda: field(const=nested(400, lambda inner: [inner])),
    "reference loop": lambda: answer_request({"anyOf": [{"$ref": "#"}, STRING]}),
    "5,000 references": lambda: tool_request(chain(5000, lambda ref, n: ref)),
    "5,000 linked definitions": lambda: tool_request(
        chain(5000, lambda ref, n: members(["a"], a=ref))
    ),
    "doubling allOf": lambda: tool_request(chain(45, lambda ref, n: {"allOf": [ref, dict(ref)]})),
    "doubling members": lambda: tool_request(
        chain(60, lambda ref, n: members("ab", a=ref, b=dict(ref)))
    ),
    "crossed unions": lambda: tool_request(crossed(60)),
    "30 tools of crossed unions": lambda: chat(
        tools=[tool(f"t{n}", crossed(20 + n)) for n in range(30)]
    ),
    "negated oneOf": lambda: answer_request(
        {"not": {"oneOf": [members(**keys(3, f"k{n}")) for n in range(300)]}}
    ),
    "overlapping oneOf": lambda: tool_request(
        {"oneOf": [members(**keys(3, f"k{n}")) for n in range(500)]}
    ),
    "dependencies": lambda: tool_request(
        {"dependentRequired": {f"a{n}": [f"b{n}"] for n in range(2000)}}
    ),
    "open and wide": lambda: answer_request(
        members(**keys(3000)) | {"additionalProperties": INTEGER}
    ),
    "many patterns": lambda: tool_request(
        {"patternProperties": {f"x{n}": {"minimum": n} for n in range(200)}}
    ),
    "huge counts": lambda: field(
        minItems=10**9, maxItems=10**18, minLength=10**9, maxProperties=10**30
    ),
    "huge numbers": lambda: field(minimum=-(10**400), maximum=1e308, multipleOf=1e-300),
    "a huge minimum": lambda: field(type="integer", minimum=10**3000),
    "huge repeats": lambda: field(type="string", pattern="^((a{1000}){1000}){1000}$"),
    "empty repeats": lambda: field(type="string", pattern="^((a?){999999999}){999999999}$"),
    "subset explosion": lambda: field(type="string", pattern="(a|b)*a(a|b){200}$", maxLength=4000),
    "ambiguous pattern": lambda: field(type="string", pattern="^(" + "[a-z]*" * 300 + ")+$"),
    "deep pattern": lambda: field(type="string", pattern="(" * 4000 + ")" * 4000),
    "long pattern": lambda: field(type="string", pattern="^" + "[^a]" * 2400),
    "unicode classes": lambda: field(type="string", pattern="^" + r"[\p{L}\d]{1,20}" * 30 + "$"),
    "distinct patterns": lambda: tool_request(
        members(
            **{
                f"k{n}": {"type": "string", "pattern": f"^[^{chr(0x4E00 + n)}]+x.{{3}}{n}"}
                for n in range(2000)
            }
        )
    ),
    "distinct bounds": lambda: tool_request(
        members(
            **{f"k{n}": {"type": "string", "minLength": n, "maxLength": 2 * n} for n in range(2000)}
        )
    ),
    "distinct ranges": lambda: tool_request(
        members(
            **{
                f"k{n}": {"type": "number", "exclusiveMinimum": n / 7, "maximum": n * 1e9 / 3}
                for n in range(1, 3000)
            }
        )
    ),
    "a long constant": lambda: field(const="x y" * 100_000),
    "a huge enum": lambda: field(enum=[f"v{n}" for n in range(100_000)]),
    "too large": lambda: field(description="x" * 9_000_000),
    "too many tools": lambda: chat(tools=[tool(f"t{n}", {}) for n in range(5000)]),
}
