PYTHON ?= python3
VENV ?= .venv
INSTALL ?= $(VENV)/bin/pip install --quiet --disable-pip-version-check
PYTEST = $(VENV)/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo install test test-slow test-daemon test-all test-lowest lint docs

demo: install
	$(VENV)/bin/cityflow demo

install: $(VENV)/.installed

test: $(VENV)/.dev
	$(PYTEST) -m 'not slow'

test-slow: $(VENV)/.dev $(VENV)/duckdb-1.4
	$(PYTEST) -m 'slow and not daemon'

test-daemon: $(VENV)/.dev
	$(VENV)/bin/pytest -m daemon

test-all: test test-slow test-daemon

# With the oldest releases that pyproject.toml allows. TESTS narrows it down.
LOWEST = $(VENV)/lowest
test-lowest: | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --disable-pip-version-check uv
	$(VENV)/bin/uv venv --quiet --clear --python $(VENV)/bin/python $(LOWEST)
	$(VENV)/bin/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --only-binary :all: \
		--extra lake --output-file $(LOWEST)/releases.txt pyproject.toml
	$(VENV)/bin/uv pip install --quiet --python $(LOWEST) --constraints $(LOWEST)/releases.txt --editable '.[dev,lake]'
	$(LOWEST)/bin/pytest $(TESTS)

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo

docs: install
	$(VENV)/bin/python -m cityflow_assets.reference docs

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "CityFlow needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/bin/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.installed

$(VENV)/duckdb-1.4: | $(VENV)/bin/pip
	$(INSTALL) --no-deps --target $@ 'duckdb==1.4.*'

include lake.mk
