# Needs only Python 3.11+ and make. Everything else goes into .venv, pinned by constraints.txt.
PYTHON ?= python3
OUT ?= out
BIN := .venv/bin
UV := $(or $(shell command -v uv 2>/dev/null),.uv/bin/uv)
INSTALL = $(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable .

# Without cached bytecode, every command would spend seconds compiling its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: dataset docs test test-slow lint install install-test constraints

dataset: install
	$(BIN)/misstep build $(RECIPE) --out "$(OUT)"

docs: install
	$(BIN)/python docs/recipe_reference.py

test: install-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m "not slow" $(ARGS)

test-slow: install-test
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow $(ARGS)

lint: install-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p misstep
	$(BIN)/lint-imports --no-cache

# uv does nothing when nothing has changed, so these run every time.
install: $(BIN)/python
	$(INSTALL)

install-test: $(BIN)/python
	$(INSTALL) --group test

constraints: | $(UV)
	$(UV) pip compile --quiet pyproject.toml --group test --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt

$(BIN)/python: | $(UV)
	@echo "Installing Misstep into .venv"
	$(UV) venv --quiet --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" .venv

# Debian's Python has pip without venv, and others have venv without pip.
.uv/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Misstep needs Python 3.11 or later: set PYTHON=")'
	($(PYTHON) -m venv .uv && .uv/bin/pip install --quiet uv) || (rm -rf .uv && $(PYTHON) -m pip install --quiet --target .uv uv)
