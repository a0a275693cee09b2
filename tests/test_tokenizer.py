import base64
import gc
import itertools
import json
import pickle
import random
import weakref

import numpy
import pytest
import tokenizers

from tests.data import needs
from tests.engines import Judge
from tests.turns import CLOSE, END, OPEN, SEP, TOOLS, call, chat, turn
from xtml_grammar import (
    SetupError,
    StreamParser,
    Tokenizer,
    parse,
    render,
    validate,
)
from xtml_grammar.tokenizer.ranks import _cut_runs

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANKS = [*(bytes([byte]) for byte in range(256)), b"th", b"think"]


def write_ranks(path, newline="\n", prefix=""):
    lines = [f"{base64.b64encode(token).decode()} {rank}" for rank, token in enumerate(RANKS)]
    path.write_bytes((prefix + newline.join([*lines, "", ""])).encode())
    return path


@pytest.mark.parametrize(("newline", "prefix"), [("\n", ""), ("\r\n", "\ufeff")])
def test_a_file_of_ranks(tmp_path, newline, prefix):
    tokenizer = Tokenizer.from_file(write_ranks(tmp_path / "ranks", newline, prefix))
    assert tokenizer.encode("think") == [257]
    assert tokenizer.marker_ids() == (261, 262, 263, 260)
    assert max(tokenizer.encode(OPEN)) < 256
    assert tokenizer.encode_marked(f"a{OPEN}") == [97, 261]


def test_a_model_folder_names_its_own_control_tokens(tmp_path):
    write_ranks(tmp_path / "tiktoken.model")
    added = {str(300 + n): {"content": name} for n, name in enumerate((OPEN, CLOSE, SEP, END))}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    (tmp_path / "tokenization_kimi.py").write_text("raise SystemExit")
    assert Tokenizer.from_pretrained(tmp_path).marker_ids() == (300, 301, 302, 303)


def test_bad_sources_are_named(tmp_path):
    (tmp_path / "bad").write_text("not ranks at all")
    for source in (tmp_path / "bad", tmp_path / "absent", tmp_path):
        with pytest.raises(SetupError, match=tmp_path.name):
            Tokenizer.from_pretrained(source)
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(SetupError, match="is not a Hugging Face tokenizer"):
        Tokenizer.from_pretrained(tmp_path)
    with pytest.raises(SetupError, match="must be a path or a name"):
        Tokenizer.from_pretrained(None)


def test_a_hub_name_is_fetched_and_must_have_the_markers():
    with pytest.raises(SetupError, match="lacks the control tokens"):
        Tokenizer.from_pretrained(MODEL)


@pytest.mark.parametrize("engine", ["xgrammar", "llguidance"])
@pytest.mark.parametrize("kind", ["byte level", "byte fallback"])
def test_a_hugging_face_tokenizer_with_markers_at_any_ids(engine, kind):
    if kind == "byte level":
        fast = tokenizers.Tokenizer.from_pretrained(MODEL)
    else:
        pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "▁", "k", "▁k"]
        model = tokenizers.models.BPE(
            {p: n for n, p in enumerate(pieces)}, [("▁", "k")], byte_fallback=True
        )
        fast = tokenizers.Tokenizer(model)
        fast.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    fast.add_tokens([SEP, END, OPEN, CLOSE])
    tokenizer = pickle.loads(pickle.dumps(Tokenizer.from_huggingface(fast)))
    words = f"key {OPEN} naïve 🙂\n<|im_end|>"
    assert tokenizer.decode(tokenizer.encode(words)) == words
    assert tokenizer.control_ids.isdisjoint(tokenizer.encode(words))
    judge = Judge(chat(tools=TOOLS), engine, tokenizer)
    assert judge.accepts(turn(call("find", {"query": "naïve 🙂", "limit": 3})))
    assert not judge.accepts(turn(think=["a", SEP]))


def test_a_used_tokenizer_can_be_pickled(tmp_path):
    tokenizer = Tokenizer.from_file(write_ranks(tmp_path / "ranks"))
    unused, prompt = pickle.dumps(tokenizer), render(chat(tools=TOOLS))
    ids = prompt.token_ids(tokenizer)
    assert Judge(chat(tools=TOOLS), "xgrammar", tokenizer).accepts(turn(call("now")))
    assert pickle.dumps(tokenizer) == unused
    assert prompt.token_ids(pickle.loads(unused)) == ids


def test_a_discarded_tokenizer_is_freed(tmp_path):
    tokenizer = Tokenizer.from_file(write_ranks(tmp_path / "ranks"))
    request = chat(tools=TOOLS)
    validate(render(request).token_ids(tokenizer), request, tokenizer=tokenizer)
    StreamParser(request, tokenizer=tokenizer).feed([97])
    for engine in ("xgrammar", "llguidance"):
        assert Judge(request, engine, tokenizer).accepts(turn(call("now")))
    reference = weakref.ref(tokenizer)
    del tokenizer
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("given", "advice"), [("moonshotai/Kimi-K3", "from_pretrained"), (object(), "from_huggingface")]
)
def test_what_is_no_tokenizer_is_refused_with_advice(given, advice):
    with pytest.raises(SetupError, match=advice):
        parse([97], tokenizer=given)


def test_decode_takes_arrays_and_refuses_unknown_ids(tokenizer):
    assert tokenizer.decode(numpy.array(tokenizer.encode("naïve"))) == "naïve"
    for unknown in (10**7, -1):
        with pytest.raises(SetupError, match=f"{unknown} is outside the vocabulary"):
            tokenizer.decode([97, unknown])


def test_long_runs_are_cut_every_so_many_characters():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choice("a ") * rng.randint(1, 14) for _ in range(6))
        cuts, start = [], 0
        for _, group in itertools.groupby(text):
            length = len(list(group))
            cuts += range(start + 4, start + length, 4)
            start += length
        expected = [text[a:b] for a, b in itertools.pairwise([0, *cuts, None])]
        assert list(_cut_runs(text, 4)) == expected


@needs("tokenizer")
def test_k3(k3):
    assert (k3.vocab_size, k3.marker_ids()) == (163840, (163587, 163588, 163589, 163586))
    assert k3.decode(k3.encode(" " * 60_000 + "a" * 60_000)) == " " * 60_000 + "a" * 60_000
