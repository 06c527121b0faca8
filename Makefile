# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint install

demo: .venv/demo-installed
	$(BIN)/pidm demo

test: lint
	$(BIN)/pytest -n auto --maxprocesses 4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# `make results-theory` runs that script, and keeps what it prints in benchmarks/results/.
SCRIPTS := $(filter-out lunar_lander other_tasks,$(basename $(notdir $(wildcard benchmarks/*.py))))
$(SCRIPTS:%=results-%): results-%: install
	$(BIN)/python benchmarks/$*.py $(ARGS) | tee benchmarks/results/$*.md

# `make results-navigation` runs that suite, and keeps its summary there.
results-%: install
	$(BIN)/pidm bench $(firstword $(wildcard benchmarks/$*.toml) $*) --out runs/$* $(ARGS)
	rm -rf benchmarks/results/$*
	mkdir -p benchmarks/results/$*
	cp -r runs/$*/results.csv runs/$*/summary.md benchmarks/results/$*
	if [ -d runs/$*/figures ]; then cp -r runs/$*/figures benchmarks/results/$*; fi

# Wheels only, and no extra. imitation's BC imports nothing that pidm does not already need.
.venv/demo-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --only-binary :all: --editable .
	$(INSTALL) --only-binary :all: --no-deps imitation==1.0.1
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable ".[all,dev]"
	touch $@ .venv/demo-installed
