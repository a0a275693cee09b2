"""The text between a turn's tags and JSON's brackets: strings, numbers and custom grammars."""
