"""Each pass alone: what it changes, and that the strings stay the same or shrink as it says."""

import itertools
import re

import pytest

from xtml_grammar import ir, load_format
from xtml_grammar.backends.llamacpp.emitter import fold_beside_pattern
from xtml_grammar.backends.outlines.emitter import determinize_opening, write_out_bounds
from xtml_grammar.backends.xgrammar import passes as tuned
from xtml_grammar.backends.xgrammar.nodes import Followed, Fused, Hint
from xtml_grammar.limits import Budget, TooComplex
from xtml_grammar.lowering import text
from xtml_grammar.lowering.counting import lower_repeat
from xtml_grammar.lowering.pipeline import lower_text, run_passes
from xtml_grammar.regular.pattern import parse_pattern
from xtml_grammar.regular.syntax import RegexWriter

RAW, JSON = ir.Encoding.RAW, ir.Encoding.JSON


def after(passes, pattern, least=0, most=None, encoding=RAW):
    """The draft once `passes` have run. Free text inside it goes through the whole pipeline."""
    language = ir.ANY_TEXT if pattern is None else parse_pattern(pattern)
    draft = run_passes(ir.Text(language, least, most, encoding), load_format(), (), Budget(10**6))
    draft = draft._replace(passes=text.PASSES if passes[-1] in text.PASSES else tuned.PASSES)
    for rewrite in passes:
        draft = rewrite(draft)
    return draft


def matcher(node):
    return re.compile(RegexWriter(Budget(10**7)).write(node)).fullmatch


def words(alphabet, longest):
    return ["".join(w) for n in range(longest + 1) for w in itertools.product(alphabet, repeat=n)]


def assert_same(node, pattern, alphabet="ab", longest=7):
    ours, theirs = matcher(node), re.compile(pattern).fullmatch
    assert [w for w in words(alphabet, longest) if bool(ours(w)) != bool(theirs(w))] == []


def nodes(node):
    """Also those inside xgrammar's own."""
    found = ir.walk(node)
    return [*found, *(n for outer in found if type(outer) is Followed for n in nodes(outer.body))]


def test_a_short_least_length_is_folded():
    draft = after([text.fold_least_length], "(ab|b)*", 3)
    assert draft.bounds is None
    assert_same(draft.node, "(?=.{3})(ab|b)*")
    assert after([text.fold_least_length], "(ab|b)*", 3, 9).bounds == (3, 9)
    assert after([text.fold_least_length], "(ab|b)*", 300).bounds == (300, None)


@pytest.mark.parametrize(
    ("pattern", "stays"),
    [
        ("[ab]{2}", True),
        (".+a", True),
        ("(?!ab)[ab]{2}", False),
        ("(a*b*)*a", False),
        ("..", False),
    ],
)
def test_only_what_needs_an_automaton_gets_one(pattern, stays):
    draft = after([text.determinize], pattern)
    assert (type(draft.node) is not ir.Machine) == stays
    assert_same(draft.node, pattern)


def test_each_encoding_has_its_spellings():
    candidates = ["a", '"', '\\"', "\\u0022", "&quot;", "\\"]
    spellings = {
        encoding: set(
            filter(matcher(after([text.spell], '[a"]', encoding=encoding).node), candidates)
        )
        for encoding in ir.Encoding
    }
    assert spellings[RAW] == {"a", '"'}
    assert spellings[JSON] == {"a", '\\"', "\\u0022"}
    assert spellings[ir.Encoding.ATTRIBUTE] == {"a", "&quot;"}


@pytest.mark.parametrize("pattern", ["[a<|]+", "[a<|]*a[a<|]*", "[a<|]{3}", "(?!a)[a<|]*"])
def test_a_constrained_text_loses_the_opening_and_says_so(pattern):
    draft = after([text.determinize, text.bar_markers], pattern)
    assert_same(draft.node, rf"(?!.*<\|)(?:{pattern})", "a<|", 6)
    assert [loss.effect for loss in draft.losses] == ["blocks_valid"]


@pytest.mark.parametrize(
    ("pattern", "start"), [(None, ""), (r"a[\s\S]*", "a"), (r"(?!a)[\s\S]+", "")]
)
def test_where_anything_fits_only_whole_markers_are_barred(pattern, start):
    draft = after([text.determinize, text.bar_markers], pattern)
    fits = matcher(draft.node)
    for word in words(["<|", "sep", "|>", "<", "|", "!"], 4)[1:]:
        assert bool(fits(start + word)) == ("<|sep|>" not in word), word
    assert draft.losses == ()


@pytest.mark.parametrize(("least", "most"), [(0, 1), (0, 5), (3, 3), (2, 7), (5, 6)])
def test_lengths_and_repeats_are_counted(least, most):
    draft = after([text.determinize, text.count_length], "(ab|b)*", least, most)
    assert_same(draft.node, f"(?=.{{{least},{most}}}$)(ab|b)*", longest=8)
    for item in ("[ab]", "(?:ab|b)") if most > 1 else ():
        counted = lower_repeat(ir.repeat(parse_pattern(item), least, most))
        assert_same(counted, f"{item}{{{least},{most}}}", longest=8)
        assert not any(type(node) is ir.Repeat for node in ir.walk(counted))


@pytest.mark.parametrize(("least", "most"), [(0, 16), (9, 40), (30, 57)])
def test_long_bounds_are_exact(least, most):
    fits = matcher(after([text.determinize, text.count_length], "(ab|b)*", least, most).node)
    assert [n for n in range(70) if fits("ab" * (n // 2) + "b" * (n % 2))] == [
        *range(least, most + 1)
    ]


def test_counting_grows_as_the_logarithm():
    small, large = (len(ir.walk(after(text.PASSES, None, 0, n).node)) for n in (63, 4095))
    assert large < 3 * small


def test_a_text_ends_as_one_rule():
    assert type(after([text.name], "[a-z]+").node) is ir.Rule


def test_a_text_that_is_too_dear_loses_its_bound_first():
    lowered = lower_text(
        ir.Text(parse_pattern("(a|b)*a(a|b){9}"), 0, 900, RAW), load_format(), text.PASSES
    )
    assert [(loss.role, loss.effect) for loss in lowered.losses] == [
        ("maxLength", "admits_invalid")
    ]


# The engines' own


def test_only_narrow_bounds_are_folded_for_xgrammar():
    draft = after([tuned.fold_narrow_bounds], "[ab]+", 0, 5)
    assert_same(draft.node, "[ab]{1,5}")
    assert after([tuned.fold_narrow_bounds], "[^a]+", 0, 50).bounds == (0, 50)


def test_an_expression_with_many_wide_states_becomes_a_machine():
    assert type(after([tuned.determinize_wide], "[a-z ]{1,60}x").node) is ir.Machine
    assert type(after([tuned.determinize_wide], "[0-9]{1,60}x").node) is not ir.Machine


@pytest.mark.parametrize("pattern", ["[ab]+", "a[ab]*", "(ab)+b+"])
def test_loops_come_first(pattern):
    node = after([tuned.loops_first], pattern).node
    assert_same(node, pattern)
    assert type(node.items[0]) is ir.Repeat


def test_equal_parts_of_a_large_expression_are_one_rule():
    word = "[A-Za-z ]+"
    assert type(after([tuned.fuse_expression], word).node) is Fused
    cut = after([tuned.fuse_expression], ":".join([word] * 5)).node
    assert type(cut) is Followed and sum(type(node) is Fused for node in nodes(cut)) == 2


def test_a_machine_is_scanned_or_hinted():
    passes = [text.as_machine, tuned.scan_machine, tuned.hint_machine]
    assert not any(type(node) is Hint for node in nodes(after(passes, "[a-z]{3}").node))
    assert any(type(node) is Hint for node in nodes(after(passes, "[a-z ]{1,60}").node))


def test_llama_cpp_counts_only_small_machines():
    assert after([fold_beside_pattern], "[ab]*", 0, 7).bounds == (0, 7)
    assert_same(after([fold_beside_pattern], "(abab|b)*", 0, 6).node, "(?=.{0,6}$)(abab|b)*")


def test_a_regex_has_its_bounds_written_out():
    assert_same(after([write_out_bounds], "[ab]*", 2, 5).node, "[ab]{2,5}")
    assert_same(after([write_out_bounds], "(ab)*", 2, 5).node, "(ab){1,2}")
    with pytest.raises(TooComplex):
        after([write_out_bounds], "(ab)*", 0, 900)


def test_free_text_has_two_states_in_a_regex():
    node = after([determinize_opening, text.bar_opening], None).node
    assert len(node.states) == 2
    assert_same(node, r"(?!.*<\|).*", "a<|", 5)
