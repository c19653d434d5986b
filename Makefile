# Every target does its own set-up. docs/install.md describes them and these settings.
BUILD ?= build
VENV ?= .venv
PYTHON ?= python3
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
BENCH_FLAGS ?=

BIN := $(abspath $(VENV))/bin
CONFIGURE := cmake -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
COMPILE := cmake --build $(BUILD) --parallel $(JOBS)
PYTEST := WARPWRIGHT_CLI=$(abspath $(BUILD))/warpwright PYTHONPATH=$(abspath $(BUILD))/python $(BIN)/python -m pytest -q
REPORTS := $(BUILD)/reports
CPP_FILES = $(shell find cli examples include kernels python src tests tools -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh')

# CMake reads these only when it first configures a folder.
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)
export CMAKE_CXX_COMPILER_LAUNCHER ?= $(shell command -v ccache)

.PHONY: run test test-gpu test-vllm bench all program lint format wheel toolchain libraries clean
.NOTPARALLEL:

run: program
	$(BUILD)/warpwright tune llama-3.1-8b

test: all
	rm -rf $(REPORTS)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure
	OMP_NUM_THREADS=1 $(PYTEST) --numprocesses $(JOBS) --maxprocesses 4 --dist loadfile --no-loadscope-reorder \
	  --junitxml=$(REPORTS)/python.xml
	$(BIN)/python tests/skips.py $(REPORTS)

# One test at a time, since some of them time kernels or fill the card.
test-gpu: all
	@$(BIN)/python -c 'import sys, torch; sys.exit(torch.cuda.get_device_capability() != (9, 0))' 2>/dev/null || \
	  { echo "No Hopper GPU was found: make test runs the rest." >&2; exit 1; }
	rm -rf $(REPORTS)
	ctest --test-dir $(BUILD) --output-on-failure
	$(PYTEST) --junitxml=$(REPORTS)/python.xml
	$(BIN)/python tests/skips.py --hopper $(REPORTS)

# vLLM is large and pins other versions than the other tests', so it has an environment of its own.
test-vllm: all
	$(MAKE) VENV=$(VENV)-vllm $(VENV)-vllm/vllm.done
	$(subst $(BIN),$(abspath $(VENV)-vllm)/bin,$(PYTEST)) tests/vllm

bench: toolchain libraries $(VENV)/test.done
	$(CONFIGURE) -DWARPWRIGHT_TESTS=OFF -DWARPWRIGHT_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python
	$(COMPILE)
	@PYTHONPATH=$(abspath $(BUILD))/python $(BIN)/python -m benchmarks \
	  --commit "$$(git describe --always --dirty 2>/dev/null || echo unknown)" $(BENCH_FLAGS)

program: toolchain libraries
	$(CONFIGURE) -DWARPWRIGHT_TESTS=OFF -DWARPWRIGHT_PYTHON=OFF
	$(COMPILE) --target warpwright_cli

all: toolchain libraries $(VENV)/test.done
	$(CONFIGURE) -DWARPWRIGHT_TESTS=ON -DWARPWRIGHT_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python
	$(COMPILE)

lint: all $(VENV)/lint.done
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/run-clang-tidy.py -quiet -hide-progress -j $(JOBS) -p $(BUILD) -clang-tidy-binary $(BIN)/clang-tidy \
	  '^(?!.*/(_deps/|site-packages/|nanobind-static))'

format: $(VENV)/lint.done
	$(BIN)/clang-format -i $(CPP_FILES)
	$(BIN)/ruff format

wheel: toolchain $(BIN)/python
	$(BIN)/python -m pip wheel --no-deps --wheel-dir dist --config-settings build-dir=$(BUILD)-wheel .

toolchain:
	@command -v cmake >/dev/null || { echo "CMake was not found: install version 3.24 or later." >&2; exit 1; }
	@command -v $(firstword $(CXX)) >/dev/null || { echo "No C++ compiler was found: install g++ 12 or later." >&2; exit 1; }

# Debian's builds of the libraries, unpacked without root where CMake looks. If that fails, CMake downloads them.
libraries: $(if $(shell command -v apt-get),$(BUILD)/libraries/usr)

$(BUILD)/libraries/usr: APT = apt-get -qq -oDir::State::Lists="$$PWD/lists" -oDir::Cache="$$PWD" -oDebug::NoLocking=1 \
  -oAPT::Sandbox::User="$$(id -un)"
$(BUILD)/libraries/usr:
	rm -rf $(@D) && mkdir -p $(@D)/apt/lists/partial
	-cd $(@D)/apt && $(APT) update
	-cd $(@D)/apt && $(APT) download libfmt-dev '?reverse-depends(?exact-name(libfmt-dev))' libcli11-dev \
	  nlohmann-json3-dev libgtest-dev libgmock-dev librapidcheck-dev && \
	  printf '%s\n' *.deb | xargs -I{} dpkg-deb --extract {} . && mv usr ..
	rm -rf $(@D)/apt

$(BIN)/python:
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 10))' 2>/dev/null || \
	  { echo "Python 3.10 or later, with its venv module, was not found: install it, or set PYTHON." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# One dependency group of pyproject.toml.
$(VENV)/%.done: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --no-compile --group $*
	touch $@

clean:
	rm -rf $(BUILD) $(BUILD)-wheel dist
