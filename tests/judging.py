"""Decides, with the `jsonschema` package, whether a relaxation accounts for an invalid value."""

import jsonschema
import referencing


def is_excused(schema, value, relaxed):
    """Whether every rule that the value breaks lies under one of the relaxed keywords."""

    def above(error):
        return set(error.absolute_schema_path).union(*map(above, error.context))

    # These stand above nearly every rule, and jsonschema doesn't assert formats.
    relaxed = relaxed - {"properties", "items"}
    if not relaxed:
        return False
    checker = jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())
    broken = [above(error) for error in checker.iter_errors(value)] or [{"format"}]
    return all(keywords & relaxed for keywords in broken)
