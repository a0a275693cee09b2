# Tests the plugins in live vLLM and SGLang servers, on a CPU. Each server gets its own venv,
# since their pins conflict. Of a wheel's requirements, those that only a GPU needs are left out.

RELEASE_vllm := 0.36.0
RELEASE_sglang := 1.0.1
# SGLang has no release for the Python of the other tests.
PYTHON_vllm := $(VERSION)
PYTHON_sglang := 3.12

.PHONY: test-servers test-vllm test-sglang
.PRECIOUS: .venv-%/installed

test-servers: test-vllm test-sglang

test-vllm test-sglang: test-%: .venv-%/installed
	.venv-$*/bin/python $(PYTEST) tests/servers

.venv-%/installed: tests/servers/requirements.py pyproject.toml servers.mk | $(UV)
	$(call uv_venv,.venv-$*,$(PYTHON_$*))
	$(call install,.venv-$*) --no-deps $*==$(RELEASE_$*)
	.venv-$*/bin/python -I tests/servers/requirements.py $* > .venv-$*/requirements.txt
	$(call install,.venv-$*) -r .venv-$*/requirements.txt httpx jsonschema pytest -e .
	@touch $@
