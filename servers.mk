# Tests the plugins inside the official vLLM and SGLang wheels, on a CPU. Each gets its own venv,
# since their pins conflict. The wheels go in without their dependencies, which need CUDA.

# SGLang has no release for the Python of the other tests.
PYTHON_vllm := $(VERSION)
PYTHON_sglang := 3.12

.PHONY: test-servers test-vllm test-sglang
.PRECIOUS: .venv-%/installed

test-servers: test-vllm test-sglang

test-vllm test-sglang: test-%: .venv-%/installed
	.venv-$*/bin/python $(PYTEST) tests/servers

.venv-%/installed: tests/servers/requirements-%.txt tests/servers/wheels-%.txt pyproject.toml | $(UV)
	$(call uv_venv,.venv-$*,$(PYTHON_$*))
	$(call install,.venv-$*) -r tests/servers/requirements-$*.txt -e .
	$(call install,.venv-$*) --no-deps -r tests/servers/wheels-$*.txt
	@touch $@
