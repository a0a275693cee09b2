"""xgrammar: EBNF and structural tags, and ready matchers."""
