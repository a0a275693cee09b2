"""Exact grammars for Kimi K3's chat format, XTML, with a parser, a validator and a renderer."""

import os

import lazy_loader

# Installing puts backends/ and grammars/ inside this package. In a checkout they stand beside it.
if not os.path.isdir(os.path.join(__path__[0], "backends")):
    __path__.append(os.path.dirname(__path__[0]))

# The names are in __init__.pyi. Each loads on first use, so a program pays only for what it runs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
