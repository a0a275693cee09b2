"""Grammars and turns for people: as EBNF, and as HTML for notebooks. Users' text is escaped."""
