PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Tests run side by side, so each keeps to one thread.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4
# An editable install copies the extension, so a rebuild needs a reinstall.
SOURCES := pyproject.toml constraints.txt widgets/labextension/built/package.json
# Jupyter will not start as root, which is who you are in most containers, unless it is told to.
AS_ROOT := $(if $(filter 0,$(shell id -u)),--allow-root)

.PHONY: lab test lint book course bench extension

lab: .venv/has-lab  ## Start JupyterLab in my-work/; pass options as ARGS="--port 8899"
	$(BIN)/mliv-nb lab my-work $(AS_ROOT) $(ARGS)

test: lint  ## Lint, type-check and test
	$(PYTEST) -m "not book and not lesson"

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

book: .venv/has-book  ## Execute the lessons and build book/_build/html
	$(BIN)/python -m book.build $(ARGS)

course: book .venv/has-test  ## Run every student copy, and open the built book in Chromium
	$(PYTEST) -m "book or lesson"

bench: .venv/has-bench  ## Time every estimator beside its peer
	$(BIN)/python -m benchmarks.speed

extension: .venv/has-lab  ## Rebuild the JupyterLab extension; needs Node
	cd widgets/labextension && npm ci && PATH="$(abspath $(BIN)):$$PATH" npm run build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-lab: $(SOURCES) | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/has-%: $(SOURCES) | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	touch $@ .venv/has-lab
