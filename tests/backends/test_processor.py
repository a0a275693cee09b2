"""The logits processors, under each way in which transformers' generate() treats its rows."""

import random
from functools import partial

import numpy as np
import pytest
import torch
import transformers

from tests import turns
from tests.data import generated_tokenizer
from tests.turns import TOOLS, call, members, tool_request, turn
from xtml_grammar import SetupError, validate
from xtml_grammar.backends import llguidance, outlines, staged, xgrammar
from xtml_grammar.backends.processor import row_requests

TOKENIZER = generated_tokenizer()
_, CLOSE, _, STOP = TOKENIZER.marker_ids()
WIDTH = TOKENIZER.vocab_size + 77
REQUEST = tool_request(
    members("ab", a={"type": "integer", "minimum": 0, "maximum": 99}, b={"enum": ["x", "yes"]}),
    parallel_tool_calls=False,
)
# It holds two calls, so prompt lookup finds drafts that fit and drafts that don't.
PROMPT = turns.ids(turn(call("f", {"a": 7, "b": "x"}), call("f", {"c": 1})), TOKENIZER)[:-1]
PROCESSORS = {
    "staged": staged.logits_processor,
    "xgrammar": xgrammar.logits_processor,
    "regex": outlines.logits_processor,
    "cfg": partial(outlines.logits_processor, kind="cfg"),
}
KINDS = {kind: partial(make, REQUEST, TOKENIZER) for kind, make in PROCESSORS.items()}


def tiny_model(seed):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(vocab_size=WIDTH, n_embd=8, n_layer=1, n_head=1)
    return transformers.GPT2LMHeadModel(config).eval()


def generate(processor, prompts, **settings):
    ids = torch.tensor(prompts)
    output = tiny_model(0).generate(
        ids,
        attention_mask=torch.ones_like(ids),
        logits_processor=[processor],
        max_new_tokens=300,
        eos_token_id=STOP,
        pad_token_id=WIDTH - 1,
        sequence_bias=[[[CLOSE], 9.0]],
        **settings,
    )
    return [row[: row.index(STOP) + 1] for row in output[:, ids.shape[1] :].tolist()]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (3, {"do_sample": True, "top_k": 0}),
        (2, {"num_beams": 3, "num_return_sequences": 2}),
        (1, {"num_beams": 2, "do_sample": True}),
        (1, {"prompt_lookup_num_tokens": 6, "do_sample": True}),
    ],
    ids=["batch", "beams", "sampled beams", "sampled lookup"],
)
def test_every_row_is_a_valid_turn(kind, rows, settings):
    for ids in generate(KINDS[kind](), [[row, *PROMPT] for row in range(rows)], **settings):
        assert validate(ids, REQUEST, tokenizer=TOKENIZER) == []


@pytest.mark.parametrize("kind", KINDS)
def test_drafts_and_reuse_leave_greedy_output_as_it_is(kind):
    processor = KINDS[kind]()
    (first,) = generate(processor, [PROMPT])
    assert generate(processor, [PROMPT], prompt_lookup_num_tokens=5) == [first]
    assert generate(processor, [PROMPT], assistant_model=tiny_model(1)) == [first]
    next_turn = [[*PROMPT, *first, 5, 6]]
    assert generate(processor, next_turn) == generate(KINDS[kind](), next_turn)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"thinking_budget": 3}], ids=str)
def test_a_mask_depends_on_the_history_alone(kind, options):
    def allowed(processor, ids):
        return np.flatnonzero(processor(np.array(ids), np.zeros(WIDTH, np.float32)) == 0).tolist()

    rng, jumping, straight = random.Random(0), KINDS[kind](**options), KINDS[kind](**options)
    ids, masks = [1], {}
    for _ in range(150):
        choices = masks[tuple(ids)] = allowed(jumping, ids)
        if rng.random() < 0.1:
            ids = ids[: max(1, len(ids) - rng.choice([0, 1, 2, 5, 40]))]
            choices = masks[tuple(ids)]
        ids = [*ids, CLOSE if CLOSE in choices and rng.random() < 0.2 else rng.choice(choices)]
    for history in rng.sample(sorted(masks), 8):
        for length in range(1, len(history) + 1):
            assert allowed(straight, history[:length]) == masks[history[:length]]


def test_logits_without_the_stop_token_are_refused():
    with pytest.raises(SetupError, match="stop token"):
        KINDS["xgrammar"]()(torch.tensor([[1]]), torch.zeros(1, 256))


MODULES = [staged, xgrammar, llguidance, outlines]


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("settings", [{"do_sample": True}, {"num_beams": 2}], ids=str)
def test_each_row_follows_its_own_request(module, settings):
    other = tool_request(members("c", c={"type": "boolean"}), parallel_tool_calls=False)
    requests = [REQUEST, other, REQUEST]
    processor = module.logits_processor(requests, TOKENIZER)
    rows = generate(processor, [PROMPT] * 3, num_return_sequences=2, **settings)
    assert len(rows) == 6
    for number, ids in enumerate(rows):
        assert validate(ids, requests[number // 2], tokenizer=TOKENIZER) == []
    with pytest.raises(SetupError, match="2 rows can't be dealt to 3 requests"):
        processor(torch.tensor([[1], [2]]), torch.zeros(2, WIDTH))


def test_a_list_of_tools_is_one_request():
    namespace = {"type": "namespace", "name": "files", "tools": TOOLS}
    for tools in ([], TOOLS, [namespace], [tiny_model]):
        assert row_requests(tools) == [tools]
    assert row_requests([TOOLS, []]) == [TOOLS, []]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "settings", [{"no_repeat_ngram_size": 1}, {"min_new_tokens": 290}], ids=str
)
def test_the_grammar_wins_over_other_processors(kind, settings):
    # Without free text, the turn soon needs a token that is barred.
    request = turns.answer_request({"enum": ["aaaa"]}, thinking={"type": "disabled"})
    (ids,) = generate(PROCESSORS[kind](request, TOKENIZER), [PROMPT], do_sample=True, **settings)
    assert validate(ids, request, tokenizer=TOKENIZER) == []


@pytest.mark.parametrize("library", [np, torch])
def test_only_a_row_with_no_token_left_loses_its_scores(library):
    scores = library.full((2, WIDTH), -np.inf, dtype=library.float16)
    scores[0, CLOSE] = 2
    processor = KINDS["staged"]()
    allowed = processor(np.array([[1]]), np.zeros((1, WIDTH)))[0] == 0
    masked = processor(np.array([[1], [1]]), scores)
    assert masked.dtype == scores.dtype and (masked[0] == scores[0]).all()
    assert (np.asarray(masked[1] == 0) == allowed).all()


@pytest.mark.parametrize("kind", ["regex", "cfg"])
def test_outlines_honours_the_models_size_and_library(kind):
    processor = KINDS[kind](tensors="numpy", vocab_size=WIDTH)
    masked = processor(np.array([1]), np.zeros(WIDTH))
    assert masked[CLOSE] == 0 and (masked[TOKENIZER.vocab_size :] == -np.inf).all()
    with pytest.raises(SetupError, match="are of torch"):
        processor(torch.tensor([[1]]), torch.zeros(1, WIDTH))
    for name, value in {"tensors": "jax", "vocab_size": 5}.items():
        with pytest.raises(SetupError, match=name):
            KINDS[kind](**{name: value})
