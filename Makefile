# The everyday commands. Each installs what it lacks, and says so.
#
#   make build         the program, at build/release/octet, and build/release/onnxruntime/
#   make demo          quantizes a ResNet and two MobileNets, or your own MODEL=... with LABELS=...
#   make install       the program, libraries and headers, under PREFIX (/usr/local)
#   make install-python  the Python package, into the active environment or .venv
#   make deb           a Debian package, in build/dist
#   make wheel         a self-contained Python wheel, in build/dist
#   make test          the C++ and Python tests; ARGS go to pytest
#   make test-models   real exporters' models, checked against PyTorch (slow the first time)
#   make test-sanitize the C++ tests under AddressSanitizer and UndefinedBehaviorSanitizer
#   make test-package  the installed library, the .deb and the wheel, from outside the checkout
#   make test-clients  fastembed, Optimum and others on octet; bench-clients times them
#   make test-source   FetchContent and pip, from a git URL
#   make test-portability ON=clang|conda|aarch64|old-x86
#   make test-arm      a few of the int8 tests, cross-built and under qemu
#   make test-threads  the tests of concurrency under ThreadSanitizer
#   make fuzz          libFuzzer on the readers and on whole runs, for 40 minutes; see ARGS=--help
#   make lint          clang-format, clang-tidy, ruff and mypy
#   make format        rewrites the sources as `make lint` wants them
#   make bench         races ONNX Runtime and OpenVINO; see ARGS=--help
#   make bench-arm     estimates for Arm, from llvm-mca and qemu; see docs/arm.md
#   make bench-linked  programs on ONNX Runtime's C API, with its library and with octet's
#   make bench-accuracy  what octet, ONNX Runtime and NNCF lose in quantizing; see docs/accuracy.md

BUILD := build/release
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/octet
VENV := $(CACHE)/venv
TORCH_VENV := $(CACHE)/venv-bench
ONNXRUNTIME := $(CACHE)/onnxruntime
JOBS ?= $(shell nproc)
CMAKE_ARGS ?=
ARGS ?=

CXX_FOLDERS := include runtime ops quant providers session vision data capi ortapi cli python examples bench test
CXX_FILES = $(shell find $(wildcard $(CXX_FOLDERS)) -name '*.cpp' -o -name '*.h' -o -name '*.c')

.PHONY: build build-all configure venv torch-venv test test-models test-sanitize lint format bench clean
.NOTPARALLEL:

build: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target octet onnxruntime

build-all: configure
	cmake --build $(BUILD) --parallel $(JOBS)

configure:
	@tools/install-packages.sh build
	@tools/onnxruntime-header.sh "$(ONNXRUNTIME)"
	@CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) \
	  cmake --preset release --log-level=WARNING -DOCTET_ONNXRUNTIME_PREFIX="$(ONNXRUNTIME)" \
	  $(CMAKE_ARGS) >/dev/null

venv:
	@tools/python-env.sh "$(VENV)" tools/requirements.txt

torch-venv:
	@tools/python-env.sh "$(TORCH_VENV)" tools/requirements-torch.txt

test: build-all venv
	ctest --preset release --parallel $(JOBS)
	"$(VENV)/bin/python" -m pytest test/python $(ARGS)

# With clang, which instruments several times faster than g++.
test-sanitize:
	@tools/install-packages.sh build sanitize
	@cmake --preset sanitize --log-level=WARNING >/dev/null
	cmake --build --preset sanitize --parallel $(JOBS)
	ctest --preset sanitize --parallel $(JOBS)

test-models: build torch-venv
	"$(TORCH_VENV)/bin/python" -m pytest test/models $(ARGS)

.PHONY: demo
demo: build venv
	@"$(VENV)/bin/python" -m tools.demo $(if $(MODEL),--model "$(MODEL)") $(if $(LABELS),--labels "$(LABELS)")

lint: build-all package-tools
	@tools/install-packages.sh lint aarch64
	@echo clang-format && clang-format --dry-run --Werror $(CXX_FILES)
	"$(VENV)/bin/ruff" check
	"$(VENV)/bin/ruff" format --check
	"$(VENV)/bin/mypy"
	"$(VENV)/bin/python" tools/tidy.py --build $(BUILD) --cache "$(CACHE)/tidy" --jobs $(JOBS)

format: venv
	@tools/install-packages.sh lint
	@clang-format -i $(CXX_FILES)
	"$(VENV)/bin/ruff" check --select I --fix
	"$(VENV)/bin/ruff" format

bench: build torch-venv
	cmake --build $(BUILD) --parallel $(JOBS) --target bench_programs octet_shared
	"$(TORCH_VENV)/bin/python" -m bench $(ARGS)

.PHONY: bench-accuracy
bench-accuracy: build torch-venv
	"$(TORCH_VENV)/bin/python" -m bench.accuracy $(ARGS)

.PHONY: bench-linked
bench-linked: build venv
	cmake --build $(BUILD) --parallel $(JOBS) --target ortapi_linked_program
	"$(VENV)/bin/python" -m bench.linked $(ARGS)

include tools/arm.mk
include tools/packaging.mk
include tools/reliability.mk

clean:
	rm -rf build
