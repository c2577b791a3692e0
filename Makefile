# Every target but `wheel` sets up .venv first, if it has to.
PYTHON ?= python3
DIST ?= dist
BIN := .venv/bin
NATIVE := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test test-wheel wheel lint format bench

demo: .venv/installed
	$(BIN)/fastcbm train -o demo.fcbm --overwrite
	$(BIN)/fastcbm classify fastcbm/example/inbox.jsonl -m demo.fcbm

test: .venv/installed
	$(BIN)/pytest

test-wheel: .venv/installed
	rm -rf build/wheels
	$(MAKE) wheel DIST=build/wheels
	$(BIN)/pytest tests/wheels.py

wheel:
	$(PYTHON) -m venv --clear build/wheel-tools
	build/wheel-tools/bin/python -m pip install --quiet "auditwheel>=6.1" patchelf wheel
	build/wheel-tools/bin/python tools/make_wheels.py "$(DIST)"

bench: .venv/installed
	$(BIN)/pytest --benchmark

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml CMakeLists.txt $(NATIVE) csrc/text/unicode_tables.inc | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
