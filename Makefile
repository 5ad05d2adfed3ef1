PYTHON ?= python3
ARGS ?= pong stop.score=18
BIN := .venv/bin

.PHONY: train test test-cluster lint bench

train: .venv/.run
	$(BIN)/apexq train $(ARGS)

test: .venv/.dev
	$(BIN)/pytest

test-cluster: .venv/.dev
	$(BIN)/pytest -m cluster

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m benchmarks all

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@ .venv/.run
