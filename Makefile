PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -rfEs -n auto --dist worksteal
NPM_PACKAGES := @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/conformance@0.1.16 \
	@agentclientprotocol/sdk@2.14.0 acpx@0.19.1

unexport PYTHONDONTWRITEBYTECODE  # or each of pytest's workers would compile every test again

.PHONY: demo test test-slow conformance check

demo: .venv/installed
	@$(BIN)/pi-agent demo

test: .venv/installed-dev
	@$(BIN)/python -m compileall -q pi_agent  # a sandbox could not keep the bytecode
	$(PYTEST)

test-slow: .venv/installed-dev .venv/installed-synapse .venv/installed-npm
	$(PYTEST) -m slow

conformance: .venv/installed-dev .venv/installed-npm
	$(BIN)/pytest -q -m slow -rsx tests/extensions/mcp/test_conformance.py

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable '.[dev]'
	@touch $@

# In an environment of its own, so that its dependencies change none of ours.
.venv/installed-synapse: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/synapse
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/synapse matrix-synapse==1.163.2
	@touch $@

# MCP's reference server and conformance suite, ACP's schema and a real ACP client. Without npm, their tests are skipped.
.venv/installed-npm: Makefile | $(BIN)/uv
	@if command -v npm >/dev/null; then npm install --silent --prefix .venv/npm $(NPM_PACKAGES) && touch $@; fi
