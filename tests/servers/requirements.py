"""Prints what an installed server's wheel requires, less what only a GPU or another model needs.

`servers.mk` installs the wheel alone, and then this list, so the tests run on the server's pins.
"""

import re
import sys
from importlib.metadata import requires

_NOT_NEEDED = re.compile(
    r"cuda|nv|flashinfer|sgl|tilelang|tokenspeed|[\w-]*kernels|instanttensor|fastsafetensors"
    r"|torch_memory_saver|torchcodec|tml-|modelscope|outlines=|.*extra ==",
    re.IGNORECASE,
)

if __name__ == "__main__":
    print(*(line for line in requires(sys.argv[1]) if not _NOT_NEEDED.match(line)), sep="\n")
