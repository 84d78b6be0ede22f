PYTHON ?= python$(shell cat .python-version)
SERVE := .venv-serve
DEV := .venv

.PHONY: serve install test lint speed test-gpu test-ray digits digits-latent test-image

# Serves the digits, or `make serve ARGS="my-model --port 9000"`. Installs no torch.
serve: $(SERVE)/installed
	$(SERVE)/bin/agnosia serve $(ARGS)

install: $(DEV)/installed

# The tests start Python hundreds of times, and where it may write no bytecode each start would
# compile the source again. Two tests run at a time, so torch's idle threads must not spin.
test: lint
	$(DEV)/bin/python -m compileall -q service training
	OMP_WAIT_POLICY=passive $(DEV)/bin/pytest --numprocesses=2 --dist=worksteal $(ARGS)

lint: $(DEV)/installed
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/mypy
	$(DEV)/bin/lint-imports

# Fails if INT8's gain, or an interface's share of the floor, has dropped. It needs a quiet machine.
speed: $(DEV)/installed
	$(DEV)/bin/python benchmarks/regressions.py

# Every check that needs an NVIDIA GPU, then its agreement with the CPU and its speed beside peers.
test-gpu: $(DEV)/installed
	nvidia-smi
	$(DEV)/bin/pytest -m gpu
	$(DEV)/bin/python benchmarks/gpu.py

# A Ray cluster of two nodes, in a network namespace of its own. It needs root and PostgreSQL.
test-ray: $(DEV)/installed
	$(DEV)/bin/pytest -m cluster

digits digits-latent: $(DEV)/installed
	$(DEV)/bin/python models/build.py $@

# Builds and runs the image with buildah, as root. It needs no daemon.
test-image:
	deploy/test-image.sh

$(SERVE)/installed: pyproject.toml .python-version
	$(PYTHON) -m venv $(SERVE)
	$(SERVE)/bin/pip install --quiet --editable .
	touch $@

$(DEV)/installed: pyproject.toml .python-version
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet --editable '.[train,postgres,ray,dev]'
	touch $@
