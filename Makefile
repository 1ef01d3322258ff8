PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: install demo test test-quick lint
install: .venv/installed

# On Linux the usual torch wheel brings gigabytes of CUDA. Without an NVIDIA driver, try the CPU
# build first; where that cannot be had, the next command installs the usual one.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		echo "No GPU found: looking for the CPU build of torch"; \
		$(PIP) --no-deps --no-index torch 2>/dev/null || \
		{ $(PIP) uv && $(BIN)/uv pip install --quiet --python $(BIN)/python --torch-backend cpu \
			--constraint constraints.txt torch; } || true; \
	fi
	$(PIP) --editable '.[dev]'
	@# An S3 server and PostgreSQL, for the tests of clusters. Without them those are skipped.
	@if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(CURDIR)/.venv/services --channel conda-forge \
			seaweedfs postgresql >/dev/null; \
	fi
	touch $@

demo: install
	$(BIN)/rayirl run tune_configs/demo.yaml --overwrite
	$(BIN)/rayirl run tune_configs/rare_loss.yaml --overwrite
	@echo "(First: source .venv/bin/activate)"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	@# The tests start many processes, which would each compile the package where Python may not save it.
	$(BIN)/python -m compileall -q rayirl
	$(PYTEST)

test-quick: lint
	$(PYTEST) tests/learning tests/unit
