# Every target makes the environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
EXTRAS ?= test,lint
SOURCES := pyproject.toml $(wildcard native/*)

.PHONY: install demo test test-s3 test-lowest test-newest lint generate bench bench-large gpu-install gpu-test gpu-bench gpu-check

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

# The remote tests against MinIO, which is installed from conda-forge into build/minio.
test-s3: install
	.ci/s3

# The suite at each end of the supported versions, in a temporary environment.
test-lowest test-newest: test-%:
	.ci/versions $*

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/generate.py --check

generate: install
	$(BIN)/python tools/generate.py

# LOADER_PEERS="--scdataset PYTHON --annbatch PYTHON" names the interpreters that have those loaders.
bench: install
	$(BIN)/python -m pip install --quiet $$($(BIN)/python -c "import tomllib; \
		print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['bench'])")
	$(BIN)/python benchmarks/chains.py
	$(BIN)/python benchmarks/run.py --chart docs/performance.png
	$(BIN)/python benchmarks/many_files.py
	$(BIN)/python benchmarks/loader.py $(LOADER_PEERS)
	$(BIN)/python benchmarks/remote.py

bench-large: install
	$(BIN)/python benchmarks/large.py

# The GPU targets need no network. They use $(PYTHON) with the packages that it has, and put this project, with the
# wheels in the folder WHEELS, into build/gpu.
GPU_SITE := build/gpu
GPU_PYTHON := PYTHONPATH="$(CURDIR)/$(GPU_SITE)$${PYTHONPATH:+:$$PYTHONPATH}" TENSORPREP_TEST_GPU=1 $(PYTHON)
OFFLINE_INSTALL := $(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target $(GPU_SITE)

$(GPU_SITE)/installed: $(SOURCES) $(shell find src -name '*.py' -o -name '*.cu')
	TENSORPREP_REQUIRE_NATIVE=1 $(OFFLINE_INSTALL) --no-build-isolation --config-settings build-dir=build/native .
	touch $@

gpu-install: $(GPU_SITE)/installed
	$(if $(WHEELS),$(OFFLINE_INSTALL) "$(WHEELS)"/*.whl)
	@$(GPU_PYTHON) tools/check_gpu_setup.py

gpu-test: gpu-install
	$(GPU_PYTHON) -m pytest --quiet --numprocesses auto --maxprocesses 8 tests/gpu

gpu-bench: gpu-install
	$(GPU_PYTHON) benchmarks/gpu.py --output build/gpu-benchmark.md

gpu-check: gpu-test gpu-bench
