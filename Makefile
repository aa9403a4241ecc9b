PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# Debian's names. The tests need them all, and the benchmarks wrk too.
PROGRAMS = redis-server redis-tools postgresql pgbouncer mariadb-server chromium nginx-light openssl git wrk

.PHONY: demo quick test programs lint chaos bench bench-servers bench-operators bench-usage bench-scale stacks

demo: $(VENV)/.demo
	@exec $(BIN)/python manage.py demo

quick: $(VENV)/.dev
	$(BIN)/pytest -n 2 tests/quick $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

programs:
	@if [ "$$(dpkg-query -W -f='$${db:Status-Status}\n' $(PROGRAMS) 2>&1 | sort -u)" != installed ]; then \
		apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(PROGRAMS); \
	fi

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

chaos: $(VENV)/.dev
	$(BIN)/pytest -m chaos -s $(ARGS)

bench: .venv-bench/.peers
	.venv-bench/bin/python -m benchmarks.compare $(ARGS)

bench-servers: .venv-bench/.peers
	.venv-bench/bin/python -m benchmarks.servers

bench-operators bench-usage bench-scale: $(VENV)/.dev
	$(BIN)/python -m benchmarks.$(@:bench-%=%)

# The oldest and the newest supported versions. The app runs on redis-py 6.0, but Celery needs 6.1.
stacks:
	$(MAKE) test VENV=.venv-oldest PYTHON=$(or $(OLDEST),python3.11) PINS="'django==5.2.*' 'redis==6.1.*'"
	$(MAKE) test VENV=.venv-newest PYTHON=$(or $(NEWEST),python3.13)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r requirements.txt
	@touch $@

$(VENV)/.dev: requirements-dev.txt requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt $(PINS)
	@touch $@ $(VENV)/.demo

.venv-bench/.peers: benchmarks/requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet -r benchmarks/requirements.txt
	@touch $@
