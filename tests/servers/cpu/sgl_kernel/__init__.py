"""Stands in for SGLang's GPU kernels. Only those that verify drafts are ever called."""

from . import speculative


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel.{name}")

    return getattr(speculative, name, missing)
