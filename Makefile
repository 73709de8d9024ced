PYTHON ?= python3
BIN := .venv/bin
# Made once .venv holds torch and gradwhy, and once it holds the tools of development too.
INSTALLED := .venv/installed
READY := .venv/ready
# The IPython and the kernel that Colab pins, with what .venv lacks for them. The tests put them on a kernel's path.
COLAB := .venv/colab
COLAB_PINS := ipython==7.34.0 ipykernel==6.17.1 jupyter-client==7.4.9 traitlets==5.7.1 \
	backcall decorator entrypoints nest-asyncio pickleshare
CONDA ?= micromamba
# worksteal keeps neighbours on one worker, so that they share a kernel, a browser or a server.
PYTEST := -m pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-slow test-device lint bench compat

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(READY): $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[test,stacks,lint]'
	touch $@

$(COLAB): Makefile | $(READY)
	rm -rf $@
	$(BIN)/python -m pip install --quiet --no-deps --target $@ $(COLAB_PINS)

# The example is meant to crash; the demo succeeds if the crash is explained.
demo: export PYTHONWARNINGS := ignore:Failed to initialize NumPy
demo: $(INSTALLED)
	@rm -f .venv/demo.json
	$(BIN)/gradwhy run --json .venv/demo.json examples/carried_state.py || true
	@grep -qs '"rule": "carried-state"' .venv/demo.json || { echo 'demo: gradwhy did not report the fault' >&2; exit 1; }

test: $(READY) $(COLAB)
	$(BIN)/python $(PYTEST) -m 'not slow'

test-slow: $(READY) $(COLAB)
	$(BIN)/python $(PYTEST) -m slow

# It runs with $(PYTHON), which must have gradwhy[test] and a torch for that device.
test-device:
	DEVICE=$(or $(DEVICE),cuda) $(PYTHON) -m pytest --quiet tests/test_cases_elsewhere.py -k on_a_device

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/bench.py $(SECTIONS)

# As PYTHON-TORCH: the oldest, the newest torch and the newest Python. Each runs the quick and the slow tests.
compat: compat-3.10-2.4.1 compat-3.13-2.14.1 compat-3.14-2.10.0

compat-%:
	test -d .compat/$* || $(CONDA) create --yes --quiet --prefix $(CURDIR)/.compat/$* --channel conda-forge \
		pip python=$(word 1,$(subst -, ,$*)) pytorch-cpu=$(word 2,$(subst -, ,$*))
	.compat/$*/bin/python -m pip install --quiet --editable '.[test]'
	.compat/$*/bin/python $(PYTEST)
