"""Exact grammars for Kimi K3's chat format, XTML, with a parser, a validator and a renderer."""

from xtml_grammar.compiler.grammar import Grammar, compile_request
from xtml_grammar.errors import DefinitionError, RequestError, SetupError, XtmlError
from xtml_grammar.loader import load_format
from xtml_grammar.relaxation import Relaxation
from xtml_grammar.tokenizer import Tokenizer
