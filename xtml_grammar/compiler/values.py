"""The former home of `any_json`."""

from xtml_grammar.lowering.json.writing import any_json

__all__ = ["any_json"]
