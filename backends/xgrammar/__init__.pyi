from .engine import compiled_grammar as compiled_grammar
from .engine import logits_processor as logits_processor
from .engine import matcher as matcher
