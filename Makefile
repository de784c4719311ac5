# Each target sets up what it needs in .venv, from Python 3.11 and pip alone.
PYTHON ?= python3
BIN := .venv/bin
WORKERS := -n 4 --dist worksteal
# The tests start hundreds of processes, and with this set each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve demo test test-slow test-system test-clients test-lowest test-on bench soak lint pins

serve: .venv/ready
	$(BIN)/llmguard-proxy serve $(ARGS)

demo: .venv/ready
	$(BIN)/llmguard-proxy demo $(ARGS)

test: .venv/ready
	$(BIN)/pytest $(WORKERS) -m "not slow" $(ARGS)

test-slow: .venv/ready
	$(BIN)/pytest $(WORKERS) -m slow $(ARGS)

# These need programs from outside Python; .ci/run shows which.
test-system: .venv/ready
	$(BIN)/pytest tests/system $(ARGS)

test-clients:
	tests/clients/run $(ARGS)

# The tests again, on the oldest versions that pyproject.toml allows.
test-lowest: $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --resolution lowest-direct -o .venv-lowest/pins.txt
	$(BIN)/uv pip install -q --python .venv-lowest -c .venv-lowest/pins.txt -e '.[traces]' --group test
	.venv-lowest/bin/pytest $(WORKERS) $(ARGS)

# And on another Python: make test-on PYTHON=python3.14
test-on: $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(PYTHON) .venv-other
	$(BIN)/uv pip install -q --python .venv-other -c requirements.txt -e '.[traces]' --group test
	.venv-other/bin/pytest $(WORKERS) $(ARGS)

# docs/performance.md has the method. The whole benchmark needs nginx and redis-server.
bench: .venv/ready
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/ready
	$(BIN)/python -m benchmarks.soak $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change to the dependencies in pyproject.toml.
pins: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --no-header --no-annotate -o requirements.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check uv

.venv/ready: pyproject.toml requirements.txt | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python -r requirements.txt -e .
	@touch $@
