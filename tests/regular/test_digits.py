import random
import re

from xtml_grammar.limits import Budget
from xtml_grammar.regular.digits import naturals
from xtml_grammar.regular.syntax import RegexWriter


def test_naturals_match_arithmetic():
    rng = random.Random(0)
    edges = [0, 1, 9, 10, 99, 100, 199, 909, 990, 999, 1000, 1999]
    for _ in range(150):
        low, high = sorted(rng.choice([rng.choice(edges), rng.randrange(2000)]) for _ in "ab")
        matches = re.compile(RegexWriter(Budget(10**6)).write(naturals(low, high))).fullmatch
        spellings = [*map(str, range(2100)), "", "00", "01", "010"]
        assert list(filter(matches, spellings)) == list(map(str, range(low, high + 1)))
