"""JSON Schema: one dialect step, then a typed normal form."""
