# make         set up .venv and build the libraries: the CUDA one too, where nvcc is found
# make cpu     the same, without the CUDA library
# make demo    train the built-in example
# make test    run the tests
# make lint    run ruff and mypy
# make clean   remove what was built, but not .venv or your runs

PYTHON ?= python3
VENV_PYTHON := .venv/bin/python
PIP := GPUMODEL_BUILD= $(VENV_PYTHON) -m pip install --quiet --disable-pip-version-check
NATIVE := $(MAKE) --silent --no-print-directory -C csrc -j$(shell getconf _NPROCESSORS_ONLN) PYTHON=../$(VENV_PYTHON)

has = $(shell command -v $(1))
CUDA := $(if $(call has,nvcc),cuda)
# To run something, the CUDA library is worth its download and build only beside a GPU.
USABLE := cpu $(if $(call has,nvidia-smi),$(CUDA))

.PHONY: all cpu cuda demo test lint clean compiler
.NOTPARALLEL:

all: cpu $(CUDA)

cpu: compiler .venv/has-build
	@$(NATIVE) cpu

cuda: compiler .venv/has-cuda-build
	@$(NATIVE) cuda

demo: $(USABLE)
	$(VENV_PYTHON) convnet.py --train-range 1-5 --test-range 6

test: $(USABLE) .venv/has-test
	$(VENV_PYTHON) -m pytest -q

lint: .venv/has-lint .venv/has-test
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

clean:
	rm -rf build gpumodel/engine/lib

compiler:
	$(if $(call has,$(firstword $(CXX))),,$(error No C++ compiler ($(CXX)) was found. On Debian or Ubuntu: sudo apt install g++))

.venv/bin/pip:
	$(if $(call has,$(PYTHON)),,$(error $(PYTHON) was not found. On Debian or Ubuntu: sudo apt install python3-venv))
	$(PYTHON) -m venv .venv

.venv/has-cuda-build: csrc/cuda/requirements.txt .venv/has-build
	@echo "Installing cuDNN and cuBLAS into .venv"
	@$(PIP) -r $< && touch $@

.venv/has-%: pyproject.toml | .venv/bin/pip
	@echo "Installing gpumodel[$*] into .venv"
	@$(PIP) --editable '.[$*]' && touch $@
