# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs install leaderboard

demo: .venv/demo-installed
	$(BIN)/pidm demo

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

leaderboard: install
	$(BIN)/pidm leaderboard $(sort $(dir $(wildcard benchmarks/results/*/results.csv))) > docs/leaderboard.md

# The arms and MuJoCo's robots are run on Gymnasium 1.x, so their suites and scripts run in .venv-metaworld and so on.
venv-of = .venv$(addprefix -,$(filter metaworld panda door mujoco,$(firstword $(subst -, ,$(subst _, ,$1)))))

# `make results-theory` runs that script, and keeps what it prints in benchmarks/results/.
SCRIPTS := $(filter-out lunar_lander other_tasks mujoco_held_out %_film,$(basename $(notdir $(wildcard benchmarks/*.py))))
$(SCRIPTS:%=results-%): results-%:
	$(MAKE) $(call venv-of,$*)/installed
	$(call venv-of,$*)/bin/python benchmarks/$*.py $(ARGS) | grep -v '^argv' | tee benchmarks/results/$*.md

# `make results-navigation` runs that suite, and keeps its summary there.
results-%:
	$(MAKE) $(call venv-of,$*)/installed
	$(call venv-of,$*)/bin/pidm bench $(firstword $(wildcard benchmarks/$*.toml) $*) --out runs/$* $(ARGS)
	rm -rf benchmarks/results/$*
	mkdir -p benchmarks/results/$*
	cp -r runs/$*/results.csv runs/$*/leaderboard.csv runs/$*/summary.md benchmarks/results/$*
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

# imitation's own requirements would bring back Gymnasium 0.29.
.venv-%/installed: pyproject.toml constraints-arms.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --constraint constraints-arms.txt --editable ".[$*]"
	$(@D)/bin/pip install --quiet --no-deps imitation==1.0.1
	touch $@
