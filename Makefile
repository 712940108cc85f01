PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet -c constraints.txt -e
# pip compiles a wheel but not an editable install, and Python may be told not to.
COMPILE := $(BIN)/python -m compileall -q src
METAWORLD := regrasp.sim.metaworld_robot

.PHONY: help demo demo-loop setup docs site test lint format test-install test-browser test-ray test-interop test-s3

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z%0-9-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' Makefile

demo: $(VENV)/.core ## Draw a small dataset, check it and convert it
	$(BIN)/regrasp demo

demo-loop: $(VENV)/.loop ## Improve a MetaWorld policy in three rounds of takeovers
	$(BIN)/regrasp loop run regrasp-demo-loop/pick --store regrasp-demo-loop/store \
		--env $(METAWORLD):MetaWorldRobot --env-arg task=pick-place --env-arg pixels=224 \
		--supervisor $(METAWORLD):Supervisor --demonstrations 3 --episodes 20 --trials 30 \
		--n-step 16 --lead-up 0.25 --videos

setup: $(VENV)/.all ## Build .venv with every extra

docs: $(VENV)/.dev ## Write docs/reference, and the output shown in the README and the tutorials
	cd tools && ../$(BIN)/python -m manual

site: $(VENV)/.dev ## Serve the manual with search at http://127.0.0.1:8000
	$(BIN)/mkdocs serve

test: $(VENV)/.dev ## Run the tests
	$(BIN)/python -m pytest -n 2

lint: $(VENV)/.dev ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev ## Apply ruff's fixes and formatting
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

test-install: $(VENV)/.dev ## Install from a wheel and from git, and run the demo there
	$(BIN)/python -m pytest -m install

test-browser: $(VENV)/.dev ## Drive the review app in the Chromium on your PATH
	$(BIN)/python -m pytest -m browser tests/browser

test-ray: $(VENV)/.dev ## Run jobs on a Ray cluster of two nodes, on loopback
	$(BIN)/python -m pytest -m ray tests/engine/test_ray.py

test-interop: $(VENV)/.dev ## Exchange datasets and train with the real lerobot 0.7.1, 0.6.1 and 0.3.3 (installs 18 GB)
	$(BIN)/python -m pytest -m interop

test-s3: $(VENV)/.dev ## Run the storage tests against a real S3 server
	$(BIN)/python -m pytest -m s3_server

bench-%: $(VENV)/.dev ## Run benchmarks/NAME.py
	@$(COMPILE)
	$(BIN)/python benchmarks/$*.py

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Regrasp needs Python 3.11 or newer: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) .
	@$(COMPILE)
	@touch $@

$(VENV)/.loop: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) ".[learn,sim]"
	@$(COMPILE)
	@touch $(VENV)/.core $@

$(VENV)/.dev $(VENV)/.all: $(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) ".[$*]"
	@$(COMPILE)
	@touch $(VENV)/.core $(VENV)/.loop $(VENV)/.dev $@
