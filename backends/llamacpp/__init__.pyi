from .engine import completion_body as completion_body
