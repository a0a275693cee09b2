PYTHON ?= python3
RUN := .venv/bin/python -m

.PHONY: demo test lint package bench

demo: .venv-demo/installed
	.venv-demo/bin/xtml compile examples/request.json --target ebnf | cut -c1-100 | sed -n 1,12p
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
	.venv-demo/bin/python -m pip install -q torch==2.13.0 -e ".[xgrammar]"
	touch $@

include servers.mk
