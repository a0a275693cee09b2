"""A model's profile: its ids and its wording, read from a TOML file that may extend another."""

from __future__ import annotations

import os
import tomllib
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from xtml_grammar.errors import DefinitionError, brief

PACKAGED_PROFILES = ("k3", "k3.1")
_MOST_EXTENDED = 16

_Positive = Annotated[int, Meta(gt=0)]
_Word = Annotated[str, Meta(min_length=1)]
_Character = Annotated[str, Meta(min_length=1, max_length=1)]


class Wording(NamedTuple):
    """An option message: its type, and its text around the one place that varies."""

    type: str
    before: str
    after: str


class Profile(msgspec.Struct, frozen=True, eq=False):
    control_tokens: dict[str, int]
    ranks: int
    size: int
    pattern: str
    longest_text: int
    longest_run: int
    efforts: dict[str, str]
    default_effort: str
    options: dict[str, Wording]
    attribute_escapes: tuple[tuple[str, str], ...]
    image_placeholder: str
    # The `model_type` in the configuration of the models that the profile is for.
    model_type: str | None


class _TomlTable(msgspec.Struct, forbid_unknown_fields=True):
    """A table of the file. A key that it does not know is a typing error, so it is refused."""


class _Vocabulary(_TomlTable):
    ranks: _Positive
    size: _Positive
    pattern: _Word
    longest_text: _Positive
    longest_run: _Positive


class _Option(_TomlTable):
    type: _Word
    text: _Word


class _OptionMessages(_TomlTable):
    tools: _Option
    more_tools: _Option
    effort: _Option
    required: _Option
    none: _Option
    json_object: _Option
    json_schema: _Option


class _File(_TomlTable):
    image_placeholder: str
    attribute_escapes: tuple[tuple[_Character, _Word], ...]
    default_effort: _Word
    efforts: dict[str, _Word]
    vocabulary: _Vocabulary
    control_tokens: dict[_Word, Annotated[int, Meta(ge=0)]]
    options: _OptionMessages
    model_type: str | None = None


def packaged(name: str) -> str:
    return resources.files("xtml_grammar.grammars").joinpath(name).read_text(encoding="utf-8")


def read_file(path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        raise DefinitionError(os.fspath(path), str(error)) from None


def profile_for_model(model_type: str | None) -> str | None:
    """The name of the packaged profile for a `model_type` such as "kimi_k31", if there is one."""
    names = (n for n in PACKAGED_PROFILES if _tables(n, Path(), 0)["model_type"] == model_type)
    return next(names, None)


def load_profile(source: str | os.PathLike[str]) -> Profile:
    """`source` is the name of a packaged profile, or a path."""
    try:
        file = msgspec.convert(_tables(source, Path(), 0), _File)
    except msgspec.ValidationError as error:
        raise DefinitionError("profile", str(error)) from None
    if file.default_effort not in file.efforts.values():
        stated = ", ".join(dict.fromkeys(file.efforts.values()))
        raise DefinitionError("profile", f"default_effort must be one of {stated}")
    if "none" in file.efforts:
        raise DefinitionError("profile", "efforts can't name `none`, which turns thinking off")
    if len(set(file.control_tokens.values())) < len(file.control_tokens):
        raise DefinitionError("profile", "two control_tokens share an id")
    values = msgspec.structs.asdict(file)
    vocabulary = msgspec.structs.asdict(values.pop("vocabulary"))
    options = msgspec.structs.asdict(file.options)
    values["options"] = {name: _wording(name, option) for name, option in options.items()}
    return Profile(**values, **vocabulary)


def _wording(name: str, option: _Option) -> Wording:
    if name in ("required", "none", "json_object"):
        return Wording(option.type, option.text, "")
    before, slot, after = option.text.partition("{}")
    if not slot:
        raise DefinitionError("profile", f"options.{name}.text needs a {{}} for what it states")
    return Wording(option.type, before, after)


def _tables(source: str | os.PathLike[str], folder: Path, depth: int) -> dict[str, Any]:
    """The file's tables, laid over those of the profile that it extends."""
    path = folder / source
    if source in PACKAGED_PROFILES:
        text = packaged(f"{source}.toml")
    elif os.path.exists(path):
        text = read_file(path)
    else:
        names = ", ".join(PACKAGED_PROFILES)
        raise DefinitionError(os.fspath(source), f"is no file, and no packaged profile ({names})")
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DefinitionError("profile", f"{os.fspath(source)}: {error}") from None
    base = tables.pop("extends", None)
    if base is None:
        return tables
    if not isinstance(base, str):
        raise DefinitionError("profile", f"extends must be a name or a path, not {brief(base)}")
    if depth == _MOST_EXTENDED:
        raise DefinitionError("profile", f"extends runs in a circle, or over {depth} files")
    inherited = _tables(base, path.parent, depth + 1)
    old, new = inherited.get("control_tokens"), tables.get("control_tokens")
    if isinstance(old, dict) and isinstance(new, dict):
        # A token that takes an inherited token's id renames that token.
        inherited["control_tokens"] = {name: n for name, n in old.items() if n not in new.values()}
    return _merged(inherited, tables)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = base | changes
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merged(base[key], value)
    return merged
