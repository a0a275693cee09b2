"""A platform plugin that lets vLLM's CUDA wheel start on a CPU.

vLLM's plain CPU runner can't verify drafts. For those, Triton interprets the GPU runner's kernels.
"""

import os
from unittest.mock import patch

from vllm.platforms.cpu import CpuPlatform

INTERPRETS_KERNELS = os.environ.get("TRITON_INTERPRET") == "1"


class Platform(CpuPlatform):
    @classmethod
    def uses_standalone_cpu_model_runner(cls):
        return not INTERPRETS_KERNELS

    @classmethod
    def import_kernels(cls):
        """The wheel has none for a CPU."""

    @classmethod
    def register_triton_kernel_overrides(cls):
        """These would call the missing kernels."""

    @classmethod
    def check_and_update_config(cls, config):
        overlaps = config.scheduler_config.async_scheduling
        config.parallel_config.worker_cls = "vllm_worker.Worker"
        with patch("vllm.triton_utils.HAS_TRITON", True):
            super().check_and_update_config(config)
        # vLLM turns this off for a CPU, but every GPU server runs with it.
        config.scheduler_config.async_scheduling = overlaps
