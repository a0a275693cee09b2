"""Real tools, Moonshot's conformance schemas and the JSON Schema Test Suite, on xgrammar."""

import json

import jsonschema
import pytest
import referencing

from tests.data import DATA, json_lines, needs, real_tools
from tests.engines import Judge
from tests.judging import is_excused
from tests.turns import answer_request, chat, dump, members, tool, tool_request, turn
from xtml_grammar import RequestError, parse, validate

SUITE = sorted((DATA / "schemas/json-schema-test-suite").glob("*.json")) if DATA else []


def check_walks(request, schemas, tokenizer, count):
    judge = Judge(request, tokenizer=tokenizer)
    for ids in judge.samples(count):
        sampled = parse(ids, request, tokenizer=tokenizer)
        assert sampled.finish_reason == "tool_calls"
        assert {problem.code for problem in sampled.problems} <= {
            "repeated_argument",
            "repeated_key",
        }
        for made in sampled.message["tool_calls"]:
            name, arguments = made["function"]["name"], json.loads(made["function"]["arguments"])
            relaxed = {
                r.keyword
                for r in judge.relaxations
                if r.tool == name and r.effect == "admits_invalid"
            }
            checker = jsonschema.validators.validator_for(schemas[name])
            errors = checker(schemas[name], registry=referencing.Registry()).iter_errors(arguments)
            assert {error.validator for error in errors} <= relaxed, (name, arguments)


def test_each_real_tool_alone(k3):
    for parameters in real_tools().values():
        check_walks(tool_request(parameters), {"f": parameters}, k3, 1)


def test_all_real_tools_together(k3):
    tools = [tool(name, parameters) for name, parameters in real_tools().items()]
    check_walks(chat(tools=tools, tool_choice="required"), real_tools(), k3, 30)


@needs("schemas/kimi-vendor-verifier")
def test_kimi_vendor_verifier(tokenizer):
    refused = []
    for path in sorted((DATA / "schemas/kimi-vendor-verifier").glob("*.jsonl")):
        for schema in json_lines(path):
            parameters = members(["value"], value={"$id": "urn:value", **schema})
            try:
                check_walks(tool_request(parameters), {"f": parameters}, tokenizer, 3)
            except RequestError as error:
                refused.append(str(error))
    assert all("no arguments fit" in reason for reason in refused), refused
    assert len(refused) <= 6, refused


@pytest.mark.parametrize("path", SUITE, ids=lambda path: path.stem)
def test_json_schema_test_suite(path):
    for group in json.loads(path.read_text()):
        schema = group["schema"]
        if isinstance(schema, bool) or "localhost:1234" in schema.get("$schema", ""):
            continue  # a request can't carry the first, and the second needs a remote vocabulary
        if '"$ref": "https://json-schema.org/' in json.dumps(schema):
            continue  # a meta-schema is not enforced, which is listed
        request = answer_request(schema)
        try:
            judge = Judge(request, undeclared_keys="allow")
        except RequestError as error:
            assert "never fetched" in str(error) or not any(t["valid"] for t in group["tests"])
            continue
        for case in group["tests"]:
            output, label = (
                turn(response=dump(case["data"])),
                (group["description"], case["description"]),
            )
            if "only an annotation" in case["description"]:
                continue  # formats are asserted here
            assert (not validate("".join(output), request)) == case["valid"], label
            if case["valid"]:
                # Masks write an integer without a point.
                has_point = schema.get("type") == "integer" and isinstance(case["data"], float)
                assert judge.accepts(output) != has_point, label
            elif judge.accepts(output):
                assert is_excused(schema, case["data"], judge.relaxed("admits_invalid")), label
