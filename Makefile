# Every target makes the environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS ?= test,lint
SOURCES := pyproject.toml $(wildcard native/*)

.PHONY: install demo test lint generate bench bench-large gpu-check

install: .venv/installed
	@$(BIN)/python -m compileall -q src

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The product with the test and lint tools. It also serves for the product alone.
.venv/installed: $(SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@ .venv/product-installed

.venv/product-installed: $(SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

demo: .venv/product-installed
	$(BIN)/tensorprep run sample_data/demo.yaml --force
	$(BIN)/tensorprep info sample_data/out/demo.npz

test: install
	$(BIN)/python -m pytest --quiet --numprocesses auto

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/generate.py --check

generate: install
	$(BIN)/python tools/generate.py

bench: install
	$(BIN)/python -m pip install --quiet $$($(BIN)/python -c "import tomllib; \
		print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['bench'])")
	$(BIN)/python benchmarks/run.py --chart docs/performance.png
	$(BIN)/python benchmarks/many_files.py

bench-large: install
	$(BIN)/python benchmarks/large.py

# Installs nothing, so that it needs no network. It uses .venv if there is one, and else the Python at hand.
GPU_PYTHON := $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
gpu-check:
	TENSORPREP_TEST_GPU=1 $(GPU_PYTHON) -m pytest --quiet tests/gpu
	$(GPU_PYTHON) benchmarks/gpu.py
