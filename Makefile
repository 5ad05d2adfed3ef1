ARGS ?= pong stop.score=18
BIN := .venv/bin
# Two at a time, file by file. Each worker is a process with torch, and some start a Ray.
PYTEST := $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: train test test-all test-cluster lint bench gpu-check

train: .venv/.run
	$(BIN)/apexq train $(ARGS)

test: .venv/.dev
	$(PYTEST) -m 'not slow'

test-all: .venv/.dev
	$(PYTEST)

test-cluster: .venv/.dev
	$(BIN)/pytest -m cluster

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/.bench
	$(BIN)/python -m benchmarks all

# Installs nothing, so that it works offline: PYTHON needs apexq's dependencies, pytest and pytest-timeout.
gpu-check:
	$(or $(PYTHON),$(wildcard $(BIN)/python),python3) -m benchmarks gpu-check

.venv/.run: pyproject.toml constraints.txt
	@PYTHON='$(PYTHON)' bash deploy/venv.sh
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt
	@PYTHON='$(PYTHON)' bash deploy/venv.sh $*
	@touch $@ .venv/.run
