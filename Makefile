PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint install-test benchmark

demo: $(VENV)/.base
	$(BIN)/python scripts/demo.py

# For example: make test ARGS="--device=cuda"
test: $(VENV)/.dev
	$(BIN)/python -m pytest -q $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install-test: $(VENV)/.dev
	bash .ci/install-test $(BIN)/python

benchmark: $(VENV)/.bench
	$(BIN)/python scripts/benchmark.py $(ARGS)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "$(TORCH)"
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
