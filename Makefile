PYTHON ?= python3
BIN := .venv/bin
CLIS := tests/live/clis
INSTALLED_CLIS := $(CLIS)/node_modules/.installed $(CLIS)/other/node_modules/.installed
TEMPORAL := .tools/temporal/bin/temporal
COMMANDS := tests/cli tests/edges tests/test_docs.py tests/test_compatibility.py tests/supervisor/test_bench.py
QUICK := $(addprefix --ignore ,$(COMMANDS))
EVERY_DEPENDENCY := tests/harnesses tests/supervisor/test_api.py tests/supervisor/test_process.py \
	tests/supervisor/test_prices.py tests/workspace/test_parts.py tests/cli/test_views.py tests/cli/test_checks.py
ACTIONLINT := .tools/actionlint/bin/actionlint
GIT_LFS := .tools/git-lfs/bin/git-lfs

.PHONY: demo install test test-commands test-lowest test-git test-live test-temporal soak lint record bench

demo: .venv/core
	$(BIN)/agentsup demo

# Most of what the suites need. These parts share no folder, so -j can install them side by side.
install: .venv/temporal .tools/lowest/installed $(INSTALLED_CLIS) $(TEMPORAL)

test: .venv/dev
	$(BIN)/pytest -q -n 4 $(QUICK)

# Every command as a user types it. Each test starts several processes, so these take longer.
test-commands: .venv/dev
	$(BIN)/pytest -q -n 4 $(COMMANDS)

# Tests that use every dependency, with each dependency at the lowest version that pyproject.toml allows.
test-lowest: .tools/lowest/installed $(TEMPORAL)
	.tools/lowest/bin/pytest -q -n 3 $(EVERY_DEPENDENCY)
	PATH="$(CURDIR)/$(dir $(TEMPORAL)):$$PATH" .tools/lowest/bin/pytest -q -n 2 tests/temporal -k "stored or cancel or final_verdict"

# The workspace tests again, with the newest git and with Git LFS.
test-git: .venv/dev $(GIT_LFS)
	PATH="$(CURDIR)/$(dir $(GIT_LFS)):$$PATH" $(BIN)/pytest -q -n 3 tests/workspace tests/cli/test_fresh_clone.py -k "workspace or lfs"

test-live: .venv/dev .venv/bench $(INSTALLED_CLIS)
	$(BIN)/pytest -q -n 3 tests/live -k "$(ONLY)"

test-temporal: .venv/temporal $(TEMPORAL)
	PATH="$(CURDIR)/$(dir $(TEMPORAL)):$$PATH" $(BIN)/pytest -q -n 2 tests/temporal

soak: .venv/dev
	SOAK_KILLS=100 $(BIN)/pytest -q --timeout 1200 tests/edges/test_soak.py

lint: .venv/temporal $(ACTIONLINT)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PATH="$(CURDIR)/$(dir $(ACTIONLINT)):$$PATH" actionlint examples/github-workflow.yml

# Records the fixtures of the real CLIs anew. `make record ONLY=codex` takes those whose path has that word.
record: .venv/dev $(INSTALLED_CLIS)
	$(BIN)/pytest -q -n 2 tests/live/record.py tests/live/record_opencode2.py -k "$(ONLY)"

bench: .venv/bench
	$(BIN)/agentsup bench recovery
	$(BIN)/agentsup bench trust
	$(BIN)/agentsup bench overhead
	$(BIN)/agentsup bench batch
	$(BIN)/agentsup bench landing
	$(BIN)/agentsup bench snapshots

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev .venv/bench: .venv/%: .venv/core
	$(BIN)/pip install -q -e '.[$*]'
	touch $@

.venv/temporal: .venv/dev
	$(BIN)/pip install -q -e '.[temporal]'
	touch $@

.tools/lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	grep -oE '"[a-z0-9-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/' > $(@D)/constraints.txt
	$(@D)/bin/pip install -q -c $(@D)/constraints.txt -e '.[dev,temporal]'
	touch $@

$(INSTALLED_CLIS): %/node_modules/.installed: %/package.json
	cd $* && npm install --no-package-lock --no-audit --no-fund
	touch $@

$(ACTIONLINT):
	micromamba create -q -y -p $(CURDIR)/.tools/actionlint -c conda-forge actionlint shellcheck

$(GIT_LFS):
	micromamba create -q -y -p $(CURDIR)/.tools/git-lfs -c conda-forge git git-lfs

$(TEMPORAL):
	micromamba create -q -y -p $(CURDIR)/.tools/temporal -c conda-forge temporalio-cli
