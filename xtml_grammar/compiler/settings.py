"""All that a schema's grammar depends on, beside the schema. It is part of each cache key."""

from __future__ import annotations

from typing import NamedTuple

from xtml_grammar.format.definition import Markers


class Settings(NamedTuple):
    markers: Markers
    closes_objects: bool
    length_limit: int
    # Whether the keys of an answer keep the order of its schema.
    orders_answers: bool = False
    # Set once a request has used up its steps: only the schema's outline is enforced.
    outline_only: bool = False
