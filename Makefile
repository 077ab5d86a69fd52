PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test lint bench wheel

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[maniskill,dev]"
	touch $@

run: install
	$(BIN)/gap-jax run $(ARGS)

test: install
	$(BIN)/python -m pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python benchmarks/speed.py --out runs/bench.json $(ARGS)

wheel: install
	$(BIN)/python -m build --wheel
