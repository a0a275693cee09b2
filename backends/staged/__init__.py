"""The staged matcher: it walks a turn's tags by id, and compiles a value when it is reached.

No token spans a marker, and a tag has one tokenization, so a turn can be cut at its markers
without loss. docs/staged.md explains the design. The modules, from the top:

    start        checks a request, and makes its matcher
    interface    the public methods; `history` serves rollback, and `bitmasks` the masks
    turn         one request's layout, and its tools, which are compiled when they are called
    program      turns the IR into instructions, which lead to positions
    arguments    the instruction for arguments in any order
    words        a choice among names or constants
    text         free text and undeclared keys, which are counted here; `alphabet` has their masks
    values       every other value, which one of the `engines` enforces
    ahead        compiles a tool or a value just before the turn reaches it
    positions    what all of them have in common
"""

from .interface import Matcher
from .start import Cursor, logits_processor, matcher, warm_up

__all__ = ["Cursor", "Matcher", "logits_processor", "matcher", "warm_up"]
