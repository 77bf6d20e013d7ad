PYTHON ?= python3
BIN := .venv/bin

.PHONY: claims test test-latest lint

claims: .venv/installed
	$(BIN)/pytest -n auto $(ARGS)

test: .venv/installed
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest tests -n auto --dist worksteal $(ARGS)

# The tests on the newest libraries, without constraints.txt and without scvi-tools, which holds some back.
# NEWEST is the newest Python on the PATH, unless you name one.
NEWEST ?= $(firstword $(foreach minor,16 15 14 13 12,$(shell python3.$(minor) -c 'import sys; print(sys.executable)' 2>/dev/null)) $(PYTHON))
test-latest:
	$(NEWEST) -m venv .venv-latest
	.venv-latest/bin/pip install --quiet --upgrade --upgrade-strategy eager --editable '.[test]'
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= .venv-latest/bin/pytest tests -n auto --dist worksteal $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/pyright --pythonpath $(BIN)/python

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
