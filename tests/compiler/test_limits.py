"""Large requests compile, and explosive ones end in a grammar or an XtmlError.

`python -m benchmarks limits` times the same requests.
"""

import pytest

from tests.compiler.hostile import EXPLOSIVE, LARGE
from tests.engines import Judge
from xtml_grammar import RequestError, validate


@pytest.mark.parametrize("name", LARGE)
def test_large_requests_are_enforced(name):
    judge = Judge(LARGE[name]())
    assert any(judge.cursor().bitmask())
    assert judge.relaxed("admits_invalid") <= {"properties"}


@pytest.mark.parametrize("name", EXPLOSIVE)
def test_explosive_requests_are_relaxed_or_refused(name):
    request = EXPLOSIVE[name]()
    try:
        judge = Judge(request)
    except RequestError as error:
        assert error.field.startswith(("tools", "response_format"))
    else:
        assert any(judge.cursor().bitmask())
        assert "truncated" in [problem.code for problem in validate("", request)]
