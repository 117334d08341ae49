PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# Tests and benchmarks start hundreds of interpreters; each would compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-install lint format bench publish lock install

run: $(READY)
	$(BIN)/supervisor call git_worktree.snapshot

install: $(READY)

test: $(READY)
	$(BIN)/pytest -q -n 4 --dist worksteal -m "not install"

test-install: $(READY)
	$(BIN)/pytest -q -m install --timeout 600

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(READY)
	$(BIN)/python benchmarks/commands.py

publish: $(READY)
	$(BIN)/python scripts/publish.py

lock: $(READY)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --python-version 3.11 --python-platform linux --no-annotate \
		--custom-compile-command "make lock" --all-extras --group dev pyproject.toml -o requirements.lock

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
