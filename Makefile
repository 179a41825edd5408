PYTHON ?= python3
BIN := .venv/bin
SITE := import sysconfig; print(sysconfig.get_path('purelib'))
OLDEST_PYTHON ?= python3.10
OLDEST ?= .venv-oldest

HOST ?= .venv-host
HOST_TESTS ?= tests/test_host.py tests/test_host_commands.py tests/test_viewer.py tests/test_viewer_parts.py \
	tests/test_viewer_socket.py tests/test_stored_runs.py

.PHONY: demo test test-oldest test-host lint

demo: .venv/installed
	$(BIN)/nerfw demo

test: .venv/installed node_modules
	NERFW_OFFLINE=1 $(BIN)/python -m pytest -n 2 --dist loadfile

test-oldest: $(OLDEST)/installed
	NERFW_OFFLINE=1 $(OLDEST)/bin/python -m pytest -n 2 --dist loadfile $(TESTS)

# Against a checkout of nerfstudio. Its environment borrows from .venv every package that the checkout accepts.
test-host: .venv/installed
	@test -f "$(NERFSTUDIO)/pyproject.toml" || { echo "Give a checkout: make test-host NERFSTUDIO=DIR"; exit 2; }
	test -x $(HOST)/bin/python || $(BIN)/python -m venv $(HOST)
	$(BIN)/python -c "$(SITE)" > "$$($(HOST)/bin/python -c "$(SITE)")/borrowed.pth"
	$(HOST)/bin/python -m pip install "$(NERFSTUDIO)/" -e .
	NERFW_OFFLINE=1 $(HOST)/bin/python -m pytest -n 2 --dist loadfile $(HOST_TESTS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The Khronos validator for the tests, and a splat renderer for the benchmarks. The product needs neither.
node_modules: package.json
	-npm install --no-package-lock --no-audit --no-fund && touch $@

# nerfbaselines is only an oracle for the metrics; its own dependencies would replace nerfstudio's OpenCV.
.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e ".[dev]"
	$(BIN)/python -m pip install --no-deps nerfbaselines==1.2.12
	touch $@

# First the stack that a user has, then nerfw-ns on top of it, which must replace none of it.
$(OLDEST)/installed: pyproject.toml tests/oldest-stack.txt
	test -x $(OLDEST)/bin/python || $(OLDEST_PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install -r tests/oldest-stack.txt
	$(OLDEST)/bin/python -m pip freeze --exclude-editable > $(OLDEST)/before.txt
	$(OLDEST)/bin/python -m pip install -e .
	$(OLDEST)/bin/python -m pip freeze > $(OLDEST)/after.txt
	! grep -vxFf $(OLDEST)/after.txt $(OLDEST)/before.txt
	$(OLDEST)/bin/python -m pip install -c tests/oldest-stack.txt -e ".[test]"
	$(OLDEST)/bin/python -m pip install --no-deps nerfbaselines==1.2.12
	touch $@
