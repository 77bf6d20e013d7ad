PYTHON ?= python3
BIN := .venv/bin
STUDIES := $(if $(findstring --study,$(ARGS)),,--study example-nk --study example)

.PHONY: claims test lint

claims: .venv/installed
	$(BIN)/pytest -n auto $(STUDIES) $(ARGS)

test: .venv/installed
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest tests -n auto --dist worksteal $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/pyright --pythonpath $(BIN)/python

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
