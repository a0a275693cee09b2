import itertools
import re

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
        ("^a{x}}]$", "a{x}}]", True),
        (r"^(?<year>\d+?)\p{Script=Greek}$", "1α", True),
    ],
)
def test_ecma_262_semantics(pattern, word, found):
    assert matches(pattern, word) == found


@pytest.mark.parametrize(
    "pattern",
    [
        "(",
        ")",
        "[a",
        "*",
        "a{2,1}",
        "[b-a]",
        r"\1",
        "(?<!a)",
        "(?P<a>x)(?P=a)",
        "(?>a)",
        "(ab)++",
        "(?L)a",
        "(?)",
        r"\N{no such}",
        r"\G",
        r"\p{No_Such}",
        "\\",
    ],
)
def test_malformed_and_irregular_patterns(pattern):
    with pytest.raises(PatternError):
        parse_pattern(pattern)


PYTHON = [
    r"^[a-z]+\Z",
    r"\Aa|b\Z",
    r"(?P<first>a)(?#then)b",
    r"(?i)\A[a-k]b\Z",
    r"(?i)\A[^k]b",
    r"(?ia)\Ak",
    r"\A(?i:a(?-i:b))b?\Z",
    r"(?i)é",
    r"(?s)a.b",
    r"(?m)^b$",
    r"(?m)a$\n^",
    "(?x) \\A a + [ ]? # a comment\n b \\Z",
    r"(?u)\A\w\d?\Z",
    r"\Aa{,2}b{,}\Z",
    r"\A[]a]+\Z",
    r"\A[^]a]\Z",
    r"\A[][]",
    r"\A\141\U00000062|\N{LATIN SMALL LETTER E WITH ACUTE}|\012",
    r"\Aa*+[ab]",
    r"\Aa{1,2}+a",
]


@pytest.mark.parametrize("pattern", PYTHON)
@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_python_spellings_mean_what_they_mean_in_python(pattern):
    stepper = Stepper(search_language(pattern), Budget(10**6))
    for length in range(4):
        for word in map("".join, itertools.product("aAbBk\u212aéÉ1\n ]", repeat=length)):
            assert stepper.matches(word) == bool(re.search(pattern, word)), word


def test_spellings_of_rust_and_go():
    assert matches(r"^[[:alpha:][:digit:]]+\pL\x{41}\z", "a1éA")
    assert not matches(r"^[[:alpha:]]+$", "a]")
    assert matches("^[^][a-z]$", "]a")
