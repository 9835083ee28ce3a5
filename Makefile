PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: build demo test lint clean

$(VENV)/dev.stamp: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/build.stamp

$(VENV)/build.stamp: setup.py $(wildcard src/*) | $(VENV)/dev.stamp
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

build: $(VENV)/dev.stamp $(VENV)/build.stamp

demo: build
	$(BIN)/python examples/demo.py

test: build
	$(BIN)/python -m pytest -q

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint src/*.pyx src/*.pxi
	$(BIN)/mypy

clean:
	rm -rf $(VENV) build dist *.egg-info fastperc/_kernels/*.so
