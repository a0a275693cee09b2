# Each target makes the virtual environment that it needs, and leaves your own alone.
VERSION := $(strip $(shell cat .python-version))
UV := .venv-uv/bin/uv
DEV := .venv-dev/bin
PYTEST := -m pytest -q -rfEs

# uv links packages from one cache, so the environments share torch's gigabytes.
export UV_SYSTEM_CERTS ?= true
export UV_HTTP_TIMEOUT ?= 180
# It compiles no bytecode, so without this each process would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

# $(call venv,FOLDER,VERSIONS) makes an empty environment on the first version that is installed.
venv = @python=$$(.ci/find_python $(2)) && rm -rf $(1) && $$python -m venv $(3) $(1)
uv_venv = $(call venv,$(1),$(2),--without-pip)
install = $(UV) pip install -q --python $(1)/bin/python

.PHONY: demo test test-core test-outlines lint package readme bench

demo: .venv-demo/installed
	@.venv-demo/bin/python examples/demo.py

test: .venv-dev/installed
	$(DEV)/python $(PYTEST) -n auto $(TESTS)

# On the newest Python, where llguidance is the only engine.
test-core: .venv-core/installed
	XTML_DATA= .venv-core/bin/python -m pytest -q -n auto --core $(TESTS) \
		--ignore tests/examples --ignore tests/training --ignore tests/backends/test_sizes.py \
		-k "not xgrammar and not outlines and not llamacpp"

# The outlines package itself has no release for the Python of the other tests.
test-outlines: .venv-outlines/installed
	.venv-outlines/bin/python $(PYTEST) tests/with_outlines

lint: .venv-dev/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	PATH="$(CURDIR)/$(DEV):$$PATH" .ci/check_source

package readme: $(UV)
	.venv-uv/bin/python .ci/check_$@.py

bench: .venv-dev/installed .venv-vllm/installed .venv-sglang/installed
	$(call install,.venv-dev) glrmask pip
	$(DEV)/python -m benchmarks $(SECTIONS)

$(UV):
	$(call venv,.venv-uv,$(VERSION))
	.venv-uv/bin/python -m pip install -q "uv>=0.14"

.venv-demo/installed: pyproject.toml .python-version
	$(call venv,.venv-demo,$(VERSION) 3.15 3.13 3.12)
	@.venv-demo/bin/python -m pip install -q -e ".[llguidance]"
	@touch $@

.venv-dev/installed: pyproject.toml .python-version | $(UV)
	$(call uv_venv,.venv-dev,$(VERSION))
	$(call install,.venv-dev) -e ".[dev]"
	@touch $@

.venv-core/installed: pyproject.toml | $(UV)
	$(call uv_venv,.venv-core,3.15)
	$(call install,.venv-core) -e ".[llguidance,pydantic]" --group test \
		anthropic jinja2 openai railroad-diagrams
	@touch $@

.venv-outlines/installed: pyproject.toml | $(UV)
	$(call uv_venv,.venv-outlines,3.12)
	$(call install,.venv-outlines) -e ".[outlines]" --group test torch transformers
	@touch $@

include servers.mk
