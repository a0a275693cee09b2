import runpy

from tests.data import ROOT


def test_trl_trains_a_tiny_model_that_earns_the_reward(tmp_path):
    train = runpy.run_path(str(ROOT / "examples/train_with_trl.py"))["train"]
    logs = train(tmp_path, sft_steps=120, grpo_steps=2)
    assert logs["sft_loss"][-1] < logs["sft_loss"][0] / 10
    assert len(logs["reward"]) == 2 and max(logs["reward"]) > 0
