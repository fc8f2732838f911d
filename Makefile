PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -m "not chaos" --numprocesses 2 --dist loadfile
BROWSER_TESTS := $(wildcard tests/web/test_dashboard*.py) tests/web/firefox_smoke.py

BENCH_NEEDS_accuracy := .venv-bico/.installed
BENCH_NEEDS_speed := .venv-bico/.installed
BENCH_NEEDS_metrics := build/packages.npz
BENCH_NEEDS_spark_kmeans := .venv/.installed-spark
BENCH_ENV_mixed_tables := POLARS_MAX_THREADS=1
BENCH_ENV_table_calls := POLARS_MAX_THREADS=1

.PHONY: demo test test-workers test-faults test-browser test-spark fill-caches lint chaos compatibility bench

demo: .venv/.installed
	$(BIN)/stream-coreset demo

test: lint fill-caches
	$(PYTEST) $(addprefix --ignore=,tests/workers tests/faults $(BROWSER_TESTS))

test-workers: fill-caches
	$(PYTEST) tests/workers

test-faults: fill-caches
	$(PYTEST) tests/faults

test-browser: fill-caches
	$(PYTEST) $(BROWSER_TESTS)

test-spark: .venv/.installed-dev .venv/.installed-spark
	$(BIN)/pytest tests/spark

fill-caches: .venv/.installed-dev
	$(BIN)/python -m compileall -q stream_coreset
	$(BIN)/python -m tests.support.fill_caches

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/.installed-dev
	$(BIN)/pytest -m chaos

CORE_TESTS := tests/faults/test_workers.py tests/faults/test_input.py tests/faults/test_stored_state.py \
	tests/faults/test_records.py tests/kafka/test_topics.py tests/workers/test_query.py

compatibility: .venv/.installed-dev
	$(BIN)/pytest -m "not chaos" --platform topic-policy --platform oauth --platform kafka-3.9 $(CORE_TESTS)

# make bench NAME=accuracy ARGS="--data DIRECTORY" runs one benchmark. Without NAME, it lists them.
bench: .venv/.installed-bench $(BENCH_NEEDS_$(NAME))
	$(BENCH_ENV_$(NAME)) $(BIN)/python -m benchmarks $(NAME) $(ARGS)

# Needs apt, and downloads a small model from huggingface.co.
build/packages.npz: | .venv/.installed-bench
	mkdir -p build
	$(BIN)/python examples/embed_packages.py $@

# BICO is GPL and needs numpy 1, so it gets an environment of its own.
.venv-bico/.installed:
	$(PYTHON) -m venv .venv-bico
	.venv-bico/bin/python -m pip install --quiet bico
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
