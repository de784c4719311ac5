# Each target sets up what it needs in .venv, from Python 3.11 and pip alone.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve demo test lint pins

serve: .venv/ready
	$(BIN)/llmguard-proxy serve $(ARGS)

demo: .venv/ready
	$(BIN)/llmguard-proxy demo $(ARGS)

test: .venv/ready
	$(BIN)/pytest -n 4 $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change to the dependencies in pyproject.toml.
pins: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --group dev --universal --no-header --no-annotate -o requirements.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check uv

.venv/ready: pyproject.toml requirements.txt | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python -r requirements.txt -e .
	@touch $@
