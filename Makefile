# make            set up .venv and build the libraries: the CUDA one too, where there is a GPU
# make cpu        the same, without the CUDA library
# make cuda       the same, with it, even without a GPU
# make onednn     the same as `make cpu`, with oneDNN, for Intel's processors that have bf16 or AMX
# make wheel      write to dist/ the wheels that need no compiler; make cpu-wheel leaves out CUDA's
# make demo       train the built-in example
# make test       run the tests, several at a time; SLOW=1 adds those marked slow
# make lint       run ruff and mypy
# make docs       build the manual into build/site
# make bench      set up PyTorch and the other peers (some GB), and time gpumodel beside them; OPTIONS=--help
# make gpu-check  try everything on this machine's GPU, offline, and write a report: see docs/guides/gpu.md
# make gpu-kit    gather the packages that gpu-check needs beside PyTorch's; FOR_PYTHON=3.12 for another Python
# make clean      remove what was built, but not .venv or your runs

PYTHON ?= python3
VENV_PYTHON := .venv/bin/python
PIP := GPUMODEL_BUILD= $(VENV_PYTHON) -m pip install --quiet --disable-pip-version-check
NATIVE := $(MAKE) --silent --no-print-directory -C csrc -j$(shell getconf _NPROCESSORS_ONLN) PYTHON=../$(VENV_PYTHON)

# gpu-check installs nothing, so it takes .venv only if that is there. An environment is named with PYTHON=.
CHECK_PYTHON := $(or $(if $(filter file,$(origin PYTHON)),$(wildcard $(VENV_PYTHON))),$(PYTHON))
FOR_PYTHON ?= $(shell $(CHECK_PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
KIT = build/gpu-kit/python$(FOR_PYTHON)

PEERS ?= build/bench/peers
PEER_PIP = $(PEERS)/bin/python -m pip install --quiet --disable-pip-version-check

DIST ?= dist
WHEEL_TOOLS := build/wheel-tools
WHEEL_LIBRARIES := build/wheel-libraries
# The objects are those of `make`, linked once more.
NATIVE_FOR_WHEELS := $(NATIVE) OUT=../$(WHEEL_LIBRARIES) STANDALONE=1

has = $(shell command -v $(1))

.PHONY: all cpu cuda cuda-library onednn wheel cpu-wheel demo test lint docs bench peers gpu-check gpu-kit clean compiler
.NOTPARALLEL:

# The CUDA library is worth its download and build only beside a GPU. If it fails, one from older sources must not stay.
all: cpu
	@if $(VENV_PYTHON) -m gpumodel.nvidia && ! $(MAKE) --no-print-directory cuda-library; then \
	    rm -f gpumodel/engine/lib/libgpumodel_cuda.so; \
	    echo 'The CUDA library was not built, for the reason above. The CPU can be used; `make cuda` tries again.' >&2; \
	fi

cpu: compiler .venv/has-gpumodel
	@$(NATIVE) cpu

cuda: cpu
	@$(VENV_PYTHON) -m gpumodel.nvidia || true
	@$(MAKE) --no-print-directory cuda-library

cuda-library: .venv/has-cuda-build
	@$(NATIVE) cuda

onednn: .venv/has-onednn cpu

wheel: .venv/has-cuda-build
wheel cpu-wheel: compiler $(WHEEL_TOOLS)/has-tools
	@rm -rf $(WHEEL_LIBRARIES)
	@$(NATIVE_FOR_WHEELS) PYTHON=../$(WHEEL_TOOLS)/bin/python cpu
	@$(if $(filter wheel,$@),$(NATIVE_FOR_WHEELS) cuda)
	@$(WHEEL_TOOLS)/bin/python release/wheels.py $(WHEEL_LIBRARIES) '$(DIST)'

demo: all
	$(VENV_PYTHON) convnet.py --train-range 1-5 --test-range 6

test: all .venv/has-test
	$(VENV_PYTHON) -m pytest -q --numprocesses logical --maxprocesses 8 $(if $(SLOW),,-m 'not slow')

lint: .venv/has-lint .venv/has-test
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

docs: .venv/has-docs
	.venv/bin/mkdocs build --strict

bench: all peers
	@$(VENV_PYTHON) benchmarks/compare.py --peer-python $(PEERS)/bin/python $(OPTIONS)

peers: $(PEERS)/has-peers

gpu-check: compiler
	@PYTHONPATH="$(CURDIR)/$(KIT)$${PYTHONPATH:+:$$PYTHONPATH}" $(CHECK_PYTHON) -m tests.gpu_check $(OPTIONS)

gpu-kit:
	rm -rf $(KIT)
	$(CHECK_PYTHON) -m pip install --quiet --no-compile --target $(KIT) --python-version $(FOR_PYTHON) \
	    --only-binary :all: -r tests/gpu_check/requirements.txt

clean:
	rm -rf build gpumodel/engine/lib

compiler:
	$(if $(call has,$(firstword $(CXX))),,$(error No C++ compiler ($(CXX)) was found. On Debian or Ubuntu: sudo apt install g++))

.venv/bin/pip $(WHEEL_TOOLS)/bin/pip:
	$(if $(call has,$(PYTHON)),,$(error $(PYTHON) was not found. On Debian or Ubuntu: sudo apt install python3-venv))
	$(PYTHON) -m venv $(@:/bin/pip=)

$(WHEEL_TOOLS)/has-tools: release/requirements.txt | $(WHEEL_TOOLS)/bin/pip
	@echo "Installing auditwheel and the other tools into $(WHEEL_TOOLS)"
	@$(WHEEL_TOOLS)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r $< && touch $@

.venv/has-cuda-build: csrc/cuda/requirements.txt .venv/has-gpumodel
	@echo "Installing NVIDIA's compiler, cuDNN and cuBLAS into .venv (about 1 GB)"
	@$(PIP) -r $< && touch $@

$(PEERS)/bin/python:
	$(PYTHON) -m venv $(PEERS)

$(PEERS)/has-peers: benchmarks/requirements.txt benchmarks/requirements-alone.txt benchmarks/torchvision_stand_in.py \
                    | $(PEERS)/bin/python
	@echo "Installing the peers into $(PEERS)"
	@$(PEER_PIP) -r benchmarks/requirements.txt
	@$(PEER_PIP) --no-deps -r benchmarks/requirements-alone.txt
	@cp benchmarks/torchvision_stand_in.py \
	    "$$($(PEERS)/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/torchvision.py"
	@touch $@

.venv/has-gpumodel: pyproject.toml | .venv/bin/pip
	@echo "Installing gpumodel into .venv"
	@$(PIP) --editable . && touch $@

.venv/has-%: pyproject.toml | .venv/bin/pip
	@echo "Installing the extra [$*] into .venv"
	@$(PIP) --editable '.[$*]' && touch $@
