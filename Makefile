# Each target sets up what it needs in .venv, at the versions in constraints.txt.
SHELL := bash
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-warn-conflicts --constraint constraints.txt

.PHONY: demo demo-arm test lint docs install

demo: .venv/demo-installed
	$(BIN)/pidm demo

demo-arm: .venv/arm-installed
	$(BIN)/pidm demo-arm

test: lint docs
	$(BIN)/pytest -n auto --maxprocesses 4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

install: .venv/installed

# `make results-NAME` runs a script or a suite. Only if that succeeds is its output in benchmarks/results replaced.
results-%: install
	mkdir -p runs
	$(if $(script),$(run-script),$(run-suite))

# `results-theory` runs theory.py, and `results-scale-formats` runs `scale.py formats`.
script = $(wildcard benchmarks/$(firstword $(subst -, ,$*)).py)
part = $(patsubst $(basename $(notdir $(script)))-%,%,$(filter-out $(basename $(notdir $(script))),$*))

# PyBullet prints lines that start with argv.
define run-script
set -o pipefail; $(BIN)/python $(script) $(part) $(ARGS) | sed '/^argv/d' | tee runs/$*.md
mv runs/$*.md benchmarks/results/$*.md
endef

# These suites need demonstrators that other_tasks.py defines.
SCRIPTED_SUITES := held-out set-aside other-tasks lunar-lander
# `results-NAME-baselines ARGS="--agents bc"` keeps slow agents in a folder of their own, so they are run once.
# `results-NAME-headline` does the same for the few cells of a long suite that the README gives.
name = $(patsubst %-headline,%,$(patsubst %-baselines,%,$*))
suite = $(firstword $(wildcard benchmarks/$(name).toml) $(name))
bench = $(if $(filter $(name),$(SCRIPTED_SUITES)),python benchmarks/other_tasks.py $(name),pidm bench $(suite))

define run-suite
$(BIN)/$(bench) --out runs/$* $(ARGS)
rm -rf benchmarks/results/$*
mkdir -p benchmarks/results/$*
cp runs/$*/{results.csv,leaderboard.csv,summary.md} benchmarks/results/$*
if [ -d runs/$*/figures ]; then cp -r runs/$*/figures benchmarks/results/$*; fi
endef

# Wheels only, and no extra. imitation's own requirements would bring back Gymnasium 0.29.
.venv/demo-installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --only-binary :all: --editable .
	$(INSTALL) --only-binary :all: --no-deps imitation==1.0.1
	touch $@

.venv/arm-installed: .venv/demo-installed
	$(INSTALL) --editable ".[so101]"
	touch $@

.venv/installed: .venv/demo-installed
	$(INSTALL) --editable ".[dev]"
	$(INSTALL) --no-deps gym-aloha==0.1.5 robosuite==1.4.1
	touch $@
