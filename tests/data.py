"""Public data, found through XTML_DATA. Without it, the project's own examples stand in."""

import base64
import json
import os
import random
import string
import tempfile
from functools import cache
from pathlib import Path

import pytest

from xtml_grammar import Tokenizer

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ["XTML_DATA"]) if os.environ.get("XTML_DATA") else None


def public(path):
    """A file or folder of the public data, or None."""
    return DATA / path if DATA and (DATA / path).exists() else None


def needs(path):
    return pytest.mark.skipif(not public(path), reason=f"needs {path} in XTML_DATA")


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


_WORDS = """think response tools call tool index argument key type message role assistant string
number boolean null true false object array json name value city days query path the and token
weather Ann Hello 2024 100 000 e+ .0 .5 -1 \\u00 \\ud83d \\ude00 \\n \\" \\\\ http ://"""
_MARKERS = ["<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"]
_NON_ASCII = "\x80éßяΩ\u07ff\u0800あ中文—\u2028\ud7ff\ue000\ufffd\U00010000😀\U0010ffff"
_INVALID = "c080 c1bf e080 e080af e09fbf eda0 eda080 edbfbf f080 f08080af f490 f4908080 f580 fffe"


def _generated_tokens():
    rng = random.Random(0)

    def runs(alphabet, count, longest):
        return ["".join(rng.choices(alphabet, k=rng.randint(2, longest))) for _ in range(count)]

    def parts(whole):
        return [whole[start:end] for end in range(len(whole) + 1) for start in range(end)]

    words = [*_WORDS.split(), *runs(string.ascii_lowercase, 300, 9)]
    spellings = [part for marker in _MARKERS for part in parts(marker) if part != marker]
    texts = [
        *(word[:end] for word in words for end in range(2, len(word) + 1)),
        *(lead + word for word in words for lead in ' "'),
        *(word + end for word in _WORDS.split() for end in ('"', '":', '",', '="', "<", "<|")),
        *runs('{}[]",: ', 400, 4),
        *runs(string.punctuation + "\n\t ", 200, 3),
        *runs(string.digits, 150, 3),
        *runs(string.ascii_letters + string.digits + "_- ", 200, 5),
        *(character * count for character in " \na-" for count in (2, 3, 4, 8, 16, 40)),
        *(lead + part for part in spellings for lead in ("", " ")),
        *runs(_NON_ASCII + 'ab" ', 100, 3),
    ]
    tokens = [text.encode() for text in texts]
    for character in _NON_ASCII:
        for lead, end in [("", ""), (" ", '"'), ("n", "a"), ('"', character), ("<", "|")]:
            tokens += parts((lead + character + end).encode())
    tokens += [lead + bytes.fromhex(digits) for digits in _INVALID.split() for lead in (b"", b"a")]
    return sorted({*tokens, *(bytes([byte]) for byte in range(256))}, key=lambda t: (len(t), t))


@cache
def generated_tokenizer():
    """A few thousand tokens with what makes a real vocabulary hard: words, runs of punctuation,
    parts of markers' spellings, tokens that start or end inside a character, and invalid UTF-8."""
    lines = [b"%s %d\n" % (base64.b64encode(t), i) for i, t in enumerate(_generated_tokens())]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tiktoken.model")
        path.write_bytes(b"".join(lines))
        return Tokenizer.from_file(path)


@cache
def k3_tokenizer():
    """K3's vocabulary where XTML_DATA has it, else the generated one."""
    return Tokenizer.from_file(DATA / "tokenizer/tiktoken.model") if DATA else generated_tokenizer()


@cache
def real_tools():
    """Each tool's parameters, by a name that is unique."""
    if DATA is None:
        tools = json.loads((ROOT / "examples/request.json").read_text())["tools"]
        return {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    return {
        f"{path.stem}_{tool['name']}"[-64:]: tool["inputSchema"]
        for path in sorted((DATA / "tools").glob("*.json"))
        for tool in json.loads(path.read_text())
    }
