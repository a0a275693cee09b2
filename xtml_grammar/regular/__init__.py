"""Regular languages over code points: character sets, patterns, automata and regex syntax."""
