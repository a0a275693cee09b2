"""The logits processors, under each way in which transformers' generate() treats its rows."""

import random

import numpy as np
import pytest
import torch
import transformers

from tests import turns
from tests.data import generated_tokenizer
from tests.turns import call, members, tool_request, turn
from xtml_grammar import SetupError, validate
from xtml_grammar.backends import outlines, staged, xgrammar

TOKENIZER = generated_tokenizer()
_, CLOSE, _, STOP = TOKENIZER.marker_ids()
WIDTH = TOKENIZER.vocab_size + 77
REQUEST = tool_request(
    members("ab", a={"type": "integer", "minimum": 0, "maximum": 99}, b={"enum": ["x", "yes"]}),
    parallel_tool_calls=False,
)
# It holds two calls, so prompt lookup finds drafts that fit and drafts that don't.
PROMPT = turns.ids(turn(call("f", {"a": 7, "b": "x"}), call("f", {"c": 1})), TOKENIZER)[:-1]
KINDS = {
    "staged": lambda **options: staged.logits_processor(REQUEST, TOKENIZER, **options),
    "xgrammar": lambda **options: xgrammar.logits_processor(REQUEST, TOKENIZER, **options),
    "regex": lambda **options: outlines.logits_processor(REQUEST, TOKENIZER, **options),
    "cfg": lambda **options: outlines.logits_processor(REQUEST, TOKENIZER, kind="cfg", **options),
}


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
