PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test test-slow lint bench wheel

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[maniskill,dev]"
	@# robosuite lists a keyboard library that needs a C compiler, and the OpenCV that SAPIEN asks for needs a desktop.
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps --force-reinstall robosuite opencv-python-headless
	touch $@

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	.venv-peers/bin/python -m pip install --quiet --no-deps lerobot==0.4.4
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
