PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: cuda demo test lint install-test benchmark

demo: $(VENV)/.base
	$(BIN)/python scripts/demo.py

# For example: make test ARGS="--device=cuda"
test: $(VENV)/.dev
	$(BIN)/python -m pytest -q $(ARGS)

# It uses PYTHON as it is, since a GPU machine brings its own torch and Triton.
CUDA_TESTS := ebrb kernels fused_at_scale neighbors_cuda neighborhood compact grid cloud evidence mass psl psl_learning cpsl laws
cuda:
	$(PYTHON) -m pytest -q --device=cuda $(CUDA_TESTS:%=tests/test_%.py)
	$(PYTHON) scripts/benchmark.py predict agreement families functions --device cuda
	$(PYTHON) scripts/benchmark.py fitness psl_inference --device cuda --scale 0.3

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
