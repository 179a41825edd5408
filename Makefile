PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/nerfw demo

test: .venv/installed
	NERFW_OFFLINE=1 $(BIN)/python -m pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# nerfbaselines is only an oracle for the metrics; its own dependencies would replace nerfstudio's OpenCV.
.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	$(BIN)/python -m pip install --no-deps nerfbaselines==1.2.12
	touch $@
