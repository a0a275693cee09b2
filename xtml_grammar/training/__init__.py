"""Rewards for reinforcement learning, in the form that TRL's trainers call."""

from .reward import ValidityReward, validity_reward

__all__ = ["ValidityReward", "validity_reward"]
