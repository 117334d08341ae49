PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KEEPER := src/supervisor/_keeper/exec-warden
READY := $(VENV)/.ready $(KEEPER)
C_FILES := $(wildcard src/supervisor/_keeper/c/*.[ch] tests/keeper/*.c tests/sandbox/*.c benchmarks/*.c)
FIGURES := $(VENV)/figures.json

PYTEST := $(BIN)/pytest -q -n 4 --dist worksteal -m "not install and not fleet and not browser"
# Each of their tests starts whole programs: the command line, a server, pytest, uv or git.
END_TO_END := $(addprefix tests/,cli client control dependencies docs gate mcp_server nodes operating sandbox/programs starters wrapping)

NEWEST_PYTHON := 3.15
BAZEL_VERSION := $(shell cat .bazelversion)
BUILDIFIER_VERSION := 8.5.1
# Outside the checkout, since this build of Bazel keeps its output in its own folder.
XDG_CACHE_HOME ?= $(HOME)/.cache
BAZEL_ENV ?= $(XDG_CACHE_HOME)/exec-supervisor/bazel-$(BAZEL_VERSION)-$(BUILDIFIER_VERSION)
NEWEST_ENV ?= $(XDG_CACHE_HOME)/exec-supervisor/python-$(NEWEST_PYTHON)
NODE_VERSION := 22
NODE_PREFIX ?= $(XDG_CACHE_HOME)/exec-supervisor/node-$(NODE_VERSION)
MCP_PROOFS := tests/install/mcp_proofs
BAZEL_STUBS := .bazel/stubs.bazelrc
BAZEL_TARGETS ?= //...

# Tests and benchmarks start hundreds of interpreters; each would compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-e2e test-all test-fleet test-console console-picture fuzz fuzz-keeper test-sanitized newest typescript test-install test-platforms test-others test-conformance test-servers prove sabotage check-sabotage soak soak-short soak-fleet fleet-demo docs lint format bench bench-fleet chart publish check-hashes bazel lock install

run: $(READY)
	@$(BIN)/python examples/report.py

install: $(READY) $(BAZEL_STUBS)

test: $(READY)
	$(PYTEST) $(addprefix --ignore=,$(END_TO_END))

test-e2e: $(READY)
	$(PYTEST) $(END_TO_END)

test-all: test test-e2e

# A Ray cluster in namespaces with no route out. Never start Ray outside it.
IN_CLUSTER := PYTHONPATH=tests $(BIN)/python -m support.cluster --

FLEET_TESTS ?= tests/fleet
test-fleet: $(READY) $(VENV)/.ray
	$(IN_CLUSTER) $(BIN)/pytest -q --timeout 300 $(FLEET_TESTS)

fleet-demo: $(READY) $(VENV)/.ray
	@$(IN_CLUSTER) $(BIN)/python examples/fleet_demo.py

# These two need Chromium on the PATH: on Debian, chromium.
test-console: $(READY) $(VENV)/.browser
	$(BIN)/pytest -q -n 2 tests/browser

console-picture: $(READY) $(VENV)/.browser
	PYTHONPATH=tests $(BIN)/python scripts/console_picture.py

# As `make test` runs them, but with new examples each time, and FUZZ times as many.
FUZZ ?= 50
fuzz: $(READY)
	FUZZ=$(FUZZ) $(PYTEST) --timeout 0 tests/fuzz tests/engine/drivers/test_interruptions.py

# These two need clang and its sanitizers: on Debian, clang and libclang-rt-dev.
FUZZ_SECONDS ?= 90
fuzz-keeper: $(READY)
	$(BIN)/python scripts/fuzz_keeper.py $(FUZZ_SECONDS)

test-sanitized: $(READY)
	$(BIN)/python scripts/sanitize.py -n 4 --dist worksteal tests/keeper tests/engine

# A second environment, on the newest Python: make test-all VENV=.venv-newest
newest: $(NEWEST_ENV)/.ready
	$(MAKE) install PYTHON=$(NEWEST_ENV)/bin/python VENV=.venv-newest

# The MCP tests use the TypeScript SDK's clients where these are installed.
typescript:
	npm ci --silent --ignore-scripts --no-audit --no-fund --prefix tests/mcp_server/typescript

test-install: $(READY)
	$(BIN)/pytest -q -m "install and not platforms and not others" --timeout 600

# A build with no compiler, the cross-builds, and PyInstaller.
test-platforms: $(READY)
	$(BIN)/pytest -q -m platforms --timeout 1800

# CPython's tests of `subprocess`, nox and pre-commit, all on `supervisor.subprocess`.
test-others: $(READY)
	$(BIN)/pytest -q -rP -m others --ignore $(MCP_PROOFS) --timeout 900

WITH_NODE := PATH="$(NODE_PREFIX)/bin:$$PATH"

# MCP's conformance suite, on the Python SDK's server for it: alone, and then wrapped.
test-conformance: $(READY) $(MCP_PROOFS)/node_modules/.ready $(VENV)/mcp-source/.ready
	$(WITH_NODE) $(BIN)/pytest -q -rP --timeout 900 $(MCP_PROOFS)/test_conformance.py

# Five published MCP servers, wrapped, and swapped under load.
test-servers: $(READY) $(MCP_PROOFS)/node_modules/.ready
	$(WITH_NODE) $(BIN)/pytest -q -rP --show-capture stdout --timeout 900 $(MCP_PROOFS)/test_servers.py

# The long proofs.
prove: sabotage soak soak-fleet fuzz fuzz-keeper test-sanitized test-platforms test-others \
	test-conformance test-servers

# ONLY=name runs one entry of scripts/sabotage.toml.
sabotage: $(READY) $(VENV)/.browser
	$(BIN)/python -u scripts/sabotage.py $(ONLY)

check-sabotage: $(READY)
	$(BIN)/python scripts/sabotage.py --check

SOAK := $(BIN)/python -m soak $(if $(SEED),--seed $(SEED))

soak: $(READY)
	$(SOAK)

soak-short: $(READY)
	$(SOAK) --commands 1000 --levels 1 --limit 300

# ROUNDS=1 is a short run, with each kind of fault once.
soak-fleet: $(READY) $(VENV)/.ray
	$(IN_CLUSTER) $(BIN)/python -m soak.fleet $(if $(SEED),--seed $(SEED)) $(if $(ROUNDS),--rounds $(ROUNDS))

docs: $(READY)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/python scripts/analyze_keeper.py

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)

bench-fleet: $(READY) $(VENV)/.ray
	$(IN_CLUSTER) $(BIN)/python benchmarks/fleet.py

bench: $(READY) bench-fleet
	$(BIN)/python benchmarks/commands.py $(FIGURES)
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/drop_in.py
	$(BIN)/python benchmarks/options.py
	$(BIN)/python benchmarks/sandbox.py
	$(BIN)/python benchmarks/worker_start.py c7d87be
	$(BIN)/python benchmarks/runtime.py
	$(BIN)/python benchmarks/recording.py
	$(BIN)/python benchmarks/tool_kinds.py
	$(BIN)/python benchmarks/dependencies.py
	$(BIN)/python benchmarks/client.py
	$(BIN)/python benchmarks/mcp_call.py
	$(BIN)/python benchmarks/wrapped.py
	$(BIN)/python benchmarks/http_call.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/behaviour.py

# From the last `make bench`. Only this needs matplotlib, so it is not in the lock file.
chart: $(READY)
	$(BIN)/pip install --quiet matplotlib
	$(BIN)/python benchmarks/chart.py $(FIGURES) docs/reference/performance.svg

publish: $(READY)
	$(BIN)/python scripts/publish.py

check-hashes: $(READY)
	$(BIN)/python scripts/publish.py --check

# --batch starts no server, so none is left running.
bazel: install $(BAZEL_ENV)/.ready
	$(BAZEL_ENV)/bin/buildifier -mode=check -lint=warn *.bazel bazel/*.bazel bazel/*.bzl
	VENV=$(VENV) micromamba run --prefix $(BAZEL_ENV) bazel --batch test $(BAZEL_TARGETS)

# Ray has a lock of its own, since it is large and has no wheel for the newest Python.
COMPILE := $(BIN)/uv pip compile --quiet --python-version 3.11 --python-platform linux \
	--no-annotate --custom-compile-command "make lock" pyproject.toml
lock: $(READY)
	$(BIN)/pip install --quiet uv
	$(COMPILE) --extra gate --extra mcp --extra otel --group dev -o requirements.lock
	$(COMPILE) --extra ray --constraint requirements.lock -o requirements-ray.lock

$(VENV)/.ready: pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/python scripts/build_keeper.py --requirements | xargs -r $(BIN)/pip install --quiet
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

$(VENV)/.ray: requirements-ray.lock | $(VENV)/.ready
	$(BIN)/pip install --quiet --requirement requirements-ray.lock
	touch $@

$(VENV)/.browser: tests/browser/requirements.txt | $(VENV)/.ready
	$(BIN)/pip install --quiet --constraint requirements.lock --requirement $<
	touch $@

# The source of the SDK's release that is installed. It has examples that the wheel lacks.
$(VENV)/mcp-source/.ready: requirements.lock | $(VENV)/.ready
	rm -rf $(@D)
	$(BIN)/pip download --quiet --no-deps --no-binary mcp --constraint $< --dest $(@D) mcp
	tar --extract --strip-components 1 --directory $(@D) --file $(@D)/mcp-*.tar.gz
	touch $@

$(MCP_PROOFS)/node_modules/.ready: $(MCP_PROOFS)/package-lock.json | $(NODE_PREFIX)/.ready
	$(WITH_NODE) npm ci --silent --ignore-scripts --no-audit --no-fund --prefix $(MCP_PROOFS)
	touch $@

$(KEEPER): $(wildcard src/supervisor/_keeper/c/*) scripts/build_keeper.py | $(VENV)/.ready
	$(BIN)/python scripts/build_keeper.py

$(BAZEL_STUBS): bazel/write_stubs.py
	$(PYTHON) $< $@

$(NEWEST_ENV)/.ready:
	micromamba create --quiet --yes --prefix $(@D) --override-channels --channel conda-forge \
		python=$(NEWEST_PYTHON)
	touch $@

$(NODE_PREFIX)/.ready:
	micromamba create --quiet --yes --prefix $(@D) --override-channels --channel conda-forge \
		nodejs=$(NODE_VERSION)
	touch $@

$(BAZEL_ENV)/.ready:
	micromamba create --quiet --yes --prefix $(@D) --override-channels --channel conda-forge \
		bazel=$(BAZEL_VERSION) buildifier=$(BUILDIFIER_VERSION)
	touch $@
