PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: install run test test-slow lint bench wheel

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[maniskill,robosuite,dev]"
	@# The simulators' own lists cannot be met (see BUILD.md), and the OpenCV that SAPIEN asks for needs a desktop.
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps --force-reinstall mani-skill robosuite opencv-python-headless
	touch $@

.venv-peers/installed: benchmarks/peers/requirements.txt .python-version
	$(PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	.venv-peers/bin/python -m pip install --quiet --no-deps lerobot==0.7.1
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

bench: install .venv-peers/installed
	$(BIN)/python benchmarks/speed.py --out runs/bench.json --peer .venv-peers/bin/python $(ARGS)

wheel: install
	$(BIN)/python -m build --wheel
