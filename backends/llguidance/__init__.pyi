from .engine import engine_tokenizer as engine_tokenizer
from .engine import logits_processor as logits_processor
from .engine import matcher as matcher
