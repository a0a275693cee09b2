"""What the servers load from this folder, before their own parts can be imported."""


def vllm_platform():
    return "vllm_platform.Platform"


def sglang_plugin():
    from sglang.srt.plugins.hook_registry import HookRegistry

    HookRegistry.register("sglang.srt.runtime_context.publish", _replace_model)


def _replace_model(*args, role, **kwargs):
    if role == "scheduler":
        import sglang_model  # noqa: F401
