PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test test-slow lint bench wheel

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[maniskill,dev]"
	touch $@

run: install
	$(BIN)/gap-jax run $(ARGS)

test: install
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile $(ARGS)

test-slow: install
	tests/one_node_slurm.sh $(BIN)/python -m pytest -m slow $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/python benchmarks/speed.py --out runs/bench.json $(ARGS)

wheel: install
	$(BIN)/python -m build --wheel
