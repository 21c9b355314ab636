# Each target sets up .venv by itself, with the first of these that is Python 3.11 to 3.14.
PYTHON ?= python3 python3.13 python3.12 python3.11 python3.14
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))
VENV ?= .venv
WORKERS ?= 2
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test lint verify data clean

demo: $(VENV)/base.stamp
	$(BIN)/diastole explore configs/demo.toml --out demo

test: lint
	$(BIN)/python -m pytest -n $(WORKERS) --dist loadfile

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

verify: $(VENV)/dev.stamp
	$(BIN)/python -m pytest -m verify -n $(WORKERS) --dist loadfile --durations 10

data: $(BIN)/python
	$(BIN)/python tests/public_data.py

clean:
	rm -rf $(VENV) demo build dist *.egg-info .*_cache .hypothesis

$(BIN)/python:
	@for python in $(PYTHON); do \
		if $$python -c '$(SUPPORTED)' 2>/dev/null; then \
			$$python -m venv $(VENV) && exit 0; rm -f $@; exit 1; \
		fi; \
	done; \
	echo 'Diastole needs Python 3.11 to 3.14. Name one: make PYTHON=/path/to/python'; exit 1

$(VENV)/base.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo 'Installing Diastole into $(VENV) ...'
	$(INSTALL) -e .
	@touch $@

$(VENV)/dev.stamp: pyproject.toml constraints.txt | $(BIN)/python
	@echo 'Installing Diastole and its development tools into $(VENV) ...'
	$(INSTALL) -e '.[dev]'
	@touch $@ $(VENV)/base.stamp
