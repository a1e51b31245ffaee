PYTHON ?= python3
# Tests spend much of their time waiting for other processes, so there are more of them than cores.
JOBS ?= 4
BIN := .venv/bin
READY := .venv/ready
DEMO := .fleet/demo

.PHONY: demo test unit lint chaos bench

demo: $(READY)
	$(BIN)/fleet research examples/research/questions.csv --corpus examples/research/handbook --model offline \
		--dir $(DEMO) --fresh --out $(DEMO)/answers.csv --report $(DEMO)/report.html
	@cat $(DEMO)/answers.csv
	@printf '\nTo review these answers in the console, run this and open the link that it prints:\n  %s\n' \
		'$(BIN)/fleet serve --dir $(DEMO)'

test: $(READY)
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadgroup

unit: $(READY)
	$(BIN)/pytest --numprocesses 2 tests/unit

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -c 'from fleet.stores.redis.program import program; print(program().library.partition(chr(10))[2])' \
		| luacheck - --std lua51 --read-globals redis cmsgpack --max-line-length 120

chaos: $(READY)
	$(BIN)/python benchmarks/chaos.py

bench: $(READY) .venv/others/ready
	.venv/others/bin/python benchmarks/race/compare.py $(BIN)/python --chart docs/images/race.svg
	.venv/others/bin/python benchmarks/race/compare.py $(BIN)/python --raw
	.venv/others/bin/python benchmarks/race/race.py wide fleet=$(abspath $(BIN))/python --repeat 10
	$(BIN)/python benchmarks/money_rounds.py
	$(BIN)/python benchmarks/money_quota.py
	$(BIN)/python -m benchmarks.sizing
	$(BIN)/python benchmarks/shapes.py
	$(BIN)/python benchmarks/serve.py

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Fleet needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

.venv/others/ready: benchmarks/race/requirements.txt
	$(PYTHON) -m venv .venv/others
	.venv/others/bin/pip install --quiet --requirement $<
	@touch $@
