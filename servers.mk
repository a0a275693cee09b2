# Tests the plugins inside the official vLLM and SGLang wheels, on a CPU. Each gets its own venv,
# since their pins conflict. The wheels go in without their dependencies, which need CUDA.

PYTHON ?= python3

.PHONY: test-servers test-vllm test-sglang
.PRECIOUS: .venv-%/installed

test-servers: test-vllm test-sglang

test-vllm test-sglang: test-%: .venv-%/installed
	.venv-$*/bin/python -m pytest -q tests/servers

.venv-%/installed: tests/servers/requirements-%.txt tests/servers/wheels-%.txt pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install -q --no-compile -r tests/servers/requirements-$*.txt -e .
	.venv-$*/bin/python -m pip install -q --no-compile --no-deps -r tests/servers/wheels-$*.txt
	touch $@
