PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test bench wheel install dev

demo: install
	@$(BIN)/causalarena run quickstart

test: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest --numprocesses 2 --dist loadfile

bench: dev
	$(INSTALL) '.[bench]'
	$(BIN)/python -m benchmarks.speed.ratios

wheel: install
	rm -f dist/causalarena-*.whl
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

install: .venv/installed

dev: .venv/installed-dev

.venv/installed: pyproject.toml constraints.txt
	@echo 'Installing into .venv, which takes a few minutes the first time.'
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) '.[dev]'
	@touch $@
