import pytest

from tests import data
from xtml_grammar import Tokenizer

collect_ignore = ["servers"]


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer.builtin()


@pytest.fixture(scope="session")
def k3():
    """K3's real vocabulary where XTML_DATA has it, else the built-in one."""
    return data.k3_tokenizer()
