PYTHON ?= python3
BIN := .venv/bin
# Libraries are compiled as they are first used. Without that cache, each start takes seconds.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test check bench install

demo: install
	@$(BIN)/tallyard demo

# The kernels are compiled once here, and not by each process that runs tests.
test: install
	@$(BIN)/python -c 'from tallyard.placement import warm_up; warm_up()'
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --max-worker-restart 0

check: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m load.bench $(BENCH)

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tallyard needs Python 3.11 or later: try make PYTHON=python3.11")'
	@echo "Installing Tallyard into .venv"
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[dev]'
	@touch $@
