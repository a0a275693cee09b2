import pytest

from xtml_grammar.limits import Budget
from xtml_grammar.regular.derivatives import Stepper
from xtml_grammar.regular.pattern import PatternError, parse_pattern, search_language


def matches(pattern, word):
    return Stepper(search_language(pattern), Budget(10**6)).matches(word)


@pytest.mark.parametrize(
    ("pattern", "word", "found"),
    [
        ("^a$", "a\n", False),
        (r"^\d$", "٣", False),
        (r"^\w$", "é", False),
        (r"^\s$", "\ufeff", True),
        ("^.$", "\u2028", False),
        ("^.$", "🙂", True),
        (r"^\ud83d\ude42\u{1F642}\x41\cJ\0$", "🙂🙂A\n\0", True),
        ("^[^]$", "\n", True),
        ("[]", "a", False),
        (r"^[\w-.]+$", "a-.", True),
        ("^a{,2}}]$", "a{,2}}]", True),
        (r"^(?<year>\d+?)\p{Script=Greek}$", "1α", True),
    ],
)
def test_ecma_262_semantics(pattern, word, found):
    assert matches(pattern, word) == found


@pytest.mark.parametrize(
    "pattern",
    ["(", ")", "[a", "*", "a{2,1}", "[b-a]", r"\1", r"\Z", "(?i)a", "(?<!a)", r"\p{No_Such}", "\\"],
)
def test_malformed_and_irregular_patterns(pattern):
    with pytest.raises(PatternError):
        parse_pattern(pattern)
