PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test lint

demo: $(VENV)/installed
	$(VENV)/bin/python run.py --config=configs/quickstart.py

test: $(VENV)/installed
	$(VENV)/bin/python -m pytest --numprocesses=2 --dist=loadfile

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or newer is needed. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --editable '.[dev]'
	touch $@
