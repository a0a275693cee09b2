import pytest

from tests.turns import chat
from xtml_grammar import DefinitionError, compile_request, load_format, render
from xtml_grammar.format.profile import packaged, profile_for_model


def stated_effort(effort, profile):
    text = render(chat(reasoning_effort=effort), format=load_format(profile=profile)).text
    return text.partition("`thinking_effort=")[2].partition("`")[0]


@pytest.mark.parametrize(
    ("effort", "on_k3", "on_k31"),
    [("minimal", "low", "low"), ("medium", "high", "medium"), ("ultra", "max", "max")],
)
def test_packaged_profiles_by_name(effort, on_k3, on_k31):
    assert (stated_effort(effort, "k3"), stated_effort(effort, "k3.1")) == (on_k3, on_k31)


def test_the_profile_of_a_model_type():
    types = ["kimi_k3", "kimi_k31", "llama", None]
    assert list(map(profile_for_model, types)) == ["k3", "k3.1", None, None]


def test_a_profile_states_only_its_differences(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "k3.1"\n[control_tokens]\n"<|close|>" = 163700')
    own = '\ufeffextends = "base.toml"\r\n[options.none]\r\ntext = "No {} calls."\r\n'
    (path := tmp_path / "own.toml").write_text(own, encoding="utf-8", newline="")
    format = load_format(profile=path)
    assert "Token(163700)" in compile_request(chat(), format=format).emit("ebnf")
    assert 'tool-choice"<|sep|>No {} calls.' in render(chat(tool_choice="none"), format=format).text
    assert stated_effort("medium", path) == "medium"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('extends = "k3"\ndefault_effort = "MAX"', "default_effort must be one of low, high, max"),
        ('extends = "k3"\ndefault_efort = "low"', "default_efort"),
        ('extends = "k3"\n[vocabulary]\nranks = "many"', r"vocabulary\.ranks"),
        ('extends = "k3"\n[options.tools]\ntext = "Tools"', "needs a {}"),
        ('extends = "k3"\n[control_tokens]\nother = 163587', "share an id"),
        ('extends = "k3"\nattribute_escapes = [[\'"\', "&quot;"], ["&", "&amp;"]]', "replacements"),
        ('extends = "k3"\nattribute_escapes = [["&", "&amp;"]]', "QUOTED"),
        ('extends = "k4"', r"no packaged profile \(k3, k3.1\)"),
        ('extends = "own.toml"', "circle"),
        ("extends = 1", "a name or a path"),
        ("extends", "line 1|end of document"),
        (packaged("k3.toml").replace("image_placeholder =", "#"), "image_placeholder"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_broken_profile_names_its_fault(text, reason, tmp_path):
    (path := tmp_path / "own.toml").write_text(text)
    with pytest.raises(DefinitionError, match=reason):
        load_format(profile=path)
