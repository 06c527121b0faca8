# Each target sets up what it needs: a .venv with every extra, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/pidm demo

test: lint
	$(BIN)/pytest -n auto --maxprocesses 4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# `make results-navigation` runs that suite, and keeps its summary in benchmarks/results/.
results-%: install
	$(BIN)/pidm bench $(firstword $(wildcard benchmarks/$*.toml) $*) --out runs/$* $(ARGS)
	rm -rf benchmarks/results/$*
	mkdir -p benchmarks/results/$*
	cp -r runs/$*/results.csv runs/$*/summary.md benchmarks/results/$*
	if [ -d runs/$*/figures ]; then cp -r runs/$*/figures benchmarks/results/$*; fi

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@
