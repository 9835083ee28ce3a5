PYTHON ?= python3
NEWER_PYTHON ?= python3.12
VENV ?= .venv
BIN := $(VENV)/bin
# pip compiles nothing, so that only the modules in use are compiled, once.
unexport PYTHONDONTWRITEBYTECODE

SLOW_CHECKS := sanitize clang gcc11 nogil packages arm windows macos stacks

.PHONY: build demo test lint docs figures bench bench-quick bench-gpu devices against upstream huge $(SLOW_CHECKS) clean

$(VENV)/base.stamp: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[test]' Cython 'setuptools>=77'
	touch $@ $(VENV)/build.stamp

$(VENV)/dev.stamp: $(VENV)/base.stamp
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --no-compile --group dev
	touch $@

$(VENV)/build.stamp: setup.py $(shell find src) | $(VENV)/base.stamp
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

build: $(VENV)/base.stamp $(VENV)/build.stamp

demo: build
	$(BIN)/python examples/demo.py

test: build $(VENV)/dev.stamp
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $$(find src -name '*.pyx' -o -name '*.px[di]')
	$(BIN)/mypy

docs: build $(VENV)/dev.stamp
	rm -rf docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site

figures: build
	cd docs && sed -n '/^```python/,/^```/{/^```/!p}' tutorial.md selection.md inference.md many.md | $(abspath $(BIN))/python

$(SLOW_CHECKS): $(VENV)/dev.stamp
	PYTHON=$(abspath $(BIN))/python tests/slow/check.sh $@

upstream: build
	$(BIN)/python tests/slow/upstream.py $(WITH)

huge: build
	$(BIN)/python -m pytest -q -o addopts= tests/slow

# These variables hold OpenBLAS to a slower kernel, which would be unfair to the peers.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m pytest bench
RESULTS := bench/.cache

# mvlearn is wanted only for a table that it ships, and adelie needs NumPy 1.
# scikit-learn 1.10 needs Python 3.12; without NEWER_PYTHON, its solvers are left out.
$(VENV)/bench.stamp: bench/requirements.txt $(VENV)/dev.stamp
	$(BIN)/python -m pip install --quiet --requirement $<
	$(BIN)/python -m pip install --quiet --no-deps mvlearn
	$(PYTHON) -m venv $(VENV)/adelie
	$(VENV)/adelie/bin/pip install --quiet adelie 'numpy<2'
	-$(NEWER_PYTHON) -m venv $(VENV)/newest && $(VENV)/newest/bin/pip install --quiet 'scikit-learn==1.10.*'
	touch $@

bench: build $(VENV)/bench.stamp
	mkdir -p $(RESULTS)
	$(BENCH) --benchmark-json $(RESULTS)/full.json
	$(BIN)/python bench/report.py $(RESULTS)/full.json docs/benchmarks.md README.md

bench-quick: build $(VENV)/dev.stamp
	mkdir -p $(RESULTS)
	$(BENCH) --quick --benchmark-json $(RESULTS)/quick.json
	$(BIN)/python bench/report.py $(RESULTS)/quick.json $(RESULTS)/quick.md

$(VENV)/torch.stamp: $(VENV)/dev.stamp
	$(BIN)/python -m pip install --quiet torch
	touch $@

devices: build $(VENV)/torch.stamp
	FASTPERC_ALL_DEVICES=1 $(BIN)/python -m pytest -q tests/device

bench-gpu: build $(VENV)/bench.stamp $(VENV)/torch.stamp
	$(BIN)/python bench/gpu.py $(CASES)

COMMIT ?= HEAD

against: build $(VENV)/dev.stamp
	$(BIN)/python bench/against.py $(COMMIT) $(CASES)

clean:
	rm -rf $(VENV) build dist *.egg-info fastperc/_kernels/*.so
