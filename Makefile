# Every target but gpu-check builds .venv first if need be. Pass options as in: make reproduce-table2 ARGS="--runs 10"
# The interpreter is the first of PYTHON_VERSIONS that is installed, unless PYTHON names one.
MINIMUM_PYTHON := 3.12
PYTHON_VERSIONS := 3.14 3.13 $(MINIMUM_PYTHON)
VENV := .venv
BIN := $(VENV)/bin
PIP_INSTALL := pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/$(PIP_INSTALL) --constraint constraints.txt
READY := $(VENV)/.installed
# Idle threads must sleep, or the two processes spin on each other's cores.
PYTEST_ENVIRONMENT := OMP_WAIT_POLICY=passive
PYTEST_OPTIONS := --numprocesses 2 --dist worksteal

ifneq ($(wildcard ../shared/data/planetoid),)
export SEMIGCN_DATA ?= $(abspath ../shared/data/planetoid)
export SEMIGCN_GRAPHS ?= $(abspath ../shared/data)
endif

.NOTPARALLEL:
BENCHMARKS := $(addprefix bench-,training layers small-graphs spmm runtime accuracy tasks fit further-models sampling large interfaces limits)
.PHONY: demo reproduce-table2 reproduce-all bench $(BENCHMARKS) install-dgl test test-minimum test-extensions gpu-check lint

demo: $(READY)
	$(BIN)/semigcn demo $(ARGS)

reproduce-table2 reproduce-all: reproduce-%: $(READY)
	$(BIN)/semigcn reproduce $* $(ARGS)

bench: bench-training bench-layers bench-runtime

$(BENCHMARKS): bench-%: $(READY)
	$(BIN)/semigcn bench $* $(ARGS)

# DGL has no wheel past Python 3.12, so it gets its own environment. Use it with: make bench-layers VENV=.venv-dgl
install-dgl:
	$(MAKE) --no-print-directory .venv-dgl/.installed VENV=.venv-dgl PYTHON_VERSIONS=3.12
	.venv-dgl/bin/$(PIP_INSTALL) --no-deps dgl==2.1.0

test: $(READY)
	$(PYTEST_ENVIRONMENT) $(BIN)/pytest $(PYTEST_OPTIONS) $(ARGS)

# The oldest supported Python, with each dependency pinned to its lower bound in setup.cfg.
test-minimum:
	PYTHON="$(PYTHON)" .ci/create-venv .venv-minimum $(MINIMUM_PYTHON)
	sed -nE 's/^ +([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' setup.cfg > .venv-minimum/constraints.txt
	.venv-minimum/bin/$(PIP_INSTALL) --constraint .venv-minimum/constraints.txt --editable '.[test]'
	$(PYTEST_ENVIRONMENT) .venv-minimum/bin/pytest $(PYTEST_OPTIONS) $(ARGS)

# Compiles torch-scatter and torch-sparse against the installed torch: some 30 CPU-minutes, once.
test-extensions: $(READY)
	$(INSTALL) --upgrade setuptools ninja
	PATH="$(abspath $(BIN)):$$PATH" $(INSTALL) --no-build-isolation --editable '.[extensions]'
	$(BIN)/python -c 'import torch_geometric.typing as t; assert t.WITH_TORCH_SCATTER and t.WITH_TORCH_SPARSE'
	$(BIN)/pytest tests/graph tests/nn $(ARGS)

# Uses PYTHON, by default python3, as it is: with no .venv and no network.
gpu-check:
	PYTHON="$(PYTHON)" .ci/gpu-check $(or $(OUT),results/gpu)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

$(READY): setup.cfg constraints.txt .python-version
	PYTHON="$(PYTHON)" .ci/create-venv $(VENV) $(PYTHON_VERSIONS)
	$(INSTALL) --editable '.[dev]'
	touch $@
