"""Reinforcement learning: a reward, and what TRL needs to sample and parse XTML."""

from .reward import ValidityReward, validity_reward
from .trl import prepare_tokenizer, sample_under_masks

__all__ = ["ValidityReward", "prepare_tokenizer", "sample_under_masks", "validity_reward"]
