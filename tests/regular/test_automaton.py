import itertools
import random
import re

import pytest

from tests.compiler.test_fuzz import random_pattern
from xtml_grammar import ir
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.regular.automaton import determinize, has_length, machine_of, shortest_string
from xtml_grammar.regular.pattern import parse_pattern, search_language
from xtml_grammar.regular.syntax import RegexWriter

WORDS = ["".join(word) for size in range(4) for word in itertools.product('ab-1"', repeat=size)]


def test_automata_their_complements_and_their_regexes_agree_with_re():
    rng = random.Random(0)
    for _ in range(150):
        pattern = random_pattern(rng)
        expected = [bool(re.search(pattern, word, re.ASCII)) for word in WORDS]
        language = search_language(pattern)
        for wanted, node in ((True, language), (False, ir.complement(language))):
            if machine := determinize(node).machine:
                written = re.compile(RegexWriter(Budget(10**7)).write(machine))
                assert [bool(written.fullmatch(word)) == wanted for word in WORDS] == expected, (
                    pattern
                )


def test_equal_languages_have_one_minimal_automaton():
    one, other = (determinize(parse_pattern(p)).machine for p in ("(a|b)*abb", "(a*b*)*a(b){2}"))
    assert len(one.states) == len(other.states) == 4


@pytest.mark.parametrize(
    ("least", "most", "found"),
    [(4, 5, False), (4000, 4001, False), (4000, 4002, True), (0, 0, True)],
)
def test_lengths(least, most, found):
    assert (
        has_length(determinize(parse_pattern("(abc)*")).machine, least, most, Budget(1000)) == found
    )


@pytest.mark.parametrize(
    ("pattern", "shortest"),
    [(r"^(?!a)[ab]{2}\b", "ba"), (r"^a\bb", None), (r"^x\b[ab -]*a[ab]{30}$", None)],
)
def test_a_brief_search_for_a_shortest_string(pattern, shortest):
    assert shortest_string(search_language(pattern), Budget(10**6)) == shortest


def test_a_small_budget_gives_up_sooner_and_spoils_no_larger_one():
    language, small = parse_pattern("[ab]*a[ab]{8}"), Budget(1000)
    with pytest.raises(TooComplex):
        machine_of(language, small)
    assert small.spent == 1000
    assert len(machine_of(language, Budget(10**6)).states) == 512
