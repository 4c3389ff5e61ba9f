# Needs only Python 3.11 or later. Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# sql/ and adapters/ are mapped into the package, which an editable install does with a link for each file.
LINKED := --config-settings editable_mode=strict --editable
SOURCES := $(shell find engine adapters sql -type f -not -name '*.pyc')

.PHONY: demo test lint bench servers

demo: $(VENV)/.linked
	$(BIN)/rowless demo

test: $(VENV)/.test $(VENV)/.linked
	$(BIN)/python -m pytest

lint: $(VENV)/.lint $(VENV)/.postgres $(VENV)/.linked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.peers $(VENV)/.postgres $(VENV)/.linked
	$(BIN)/python -m benchmarks $(ONLY)

# What the tests of PostgreSQL, Spark and dbt need, beside a PostgreSQL server and Java 17.
servers: $(VENV)/.postgres $(VENV)/.spark $(VENV)/.dbt

$(VENV)/.made:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m ensurepip >/dev/null
	touch $@

$(VENV)/.linked: pyproject.toml constraints.txt $(SOURCES) $(VENV)/.made
	$(PIP) $(LINKED) .
	touch $@

# dbt pins libraries that rowless also uses, so it gets an environment of its own.
$(VENV)/.dbt: examples/dbt/requirements.txt $(VENV)/.made
	$(PYTHON) -m venv $(VENV)/dbt
	$(VENV)/dbt/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

$(addprefix $(VENV)/.,test lint postgres spark peers): $(VENV)/.%: pyproject.toml constraints.txt $(VENV)/.made
	$(PIP) $(LINKED) '.[$*]'
	touch $@
