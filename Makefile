PYTHON ?= python3
RUN := .venv/bin/python -m

.PHONY: demo test lint package bench

demo: .venv-demo/installed
	.venv-demo/bin/xtml inspect examples/request.json
	.venv-demo/bin/xtml sample examples/request.json

test: .venv/installed
	$(RUN) pytest -q -n auto

lint: .venv/installed
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	.ci/check_source

package: .venv/installed
	.venv/bin/python .ci/check_package.py

bench: .venv/installed .venv-vllm/installed .venv-sglang/installed
	$(RUN) benchmarks $(SECTIONS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(RUN) pip install -q -e ".[dev]"
	touch $@

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install -q -e ".[llguidance]"
	touch $@

include servers.mk
