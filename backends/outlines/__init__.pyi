from .emitter import private_regex as private_regex
from .engine import cfg as cfg
from .engine import estimated_seconds as estimated_seconds
from .engine import index as index
from .engine import logits_processor as logits_processor
from .engine import vocabulary as vocabulary
