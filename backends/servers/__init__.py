"""What the server plugins and the gateway share."""

import lazy_loader

# The names are in __init__.pyi. Each loads on first use, so a program pays only for what it runs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
