# The Makefile's targets for installing and packaging octet, and for testing the packages.

PREFIX ?= /usr/local
DIST := build/dist
WHEEL_ENV := build/wheel-env
PYTHON_ENV ?= $(or $(VIRTUAL_ENV),.venv)

# ccache then sees the same relative paths from build/release and build/wheel, so the wheel takes
# the library's objects from the main build.
export CCACHE_BASEDIR ?= $(CURDIR)
configured = $$(sed -n 's/^$(1):[A-Z]*=//p' $(BUILD)/CMakeCache.txt)

.PHONY: libraries install install-python deb package-tools wheel wheel-env clients-venv
.PHONY: torch-clients-venv test-package test-clients bench-clients test-source test-portability

libraries: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target octet octet_shared onnxruntime

install: libraries
	cmake --install $(BUILD) --prefix "$(PREFIX)" --strip
	@[ "$$(id -u)" != 0 ] || ldconfig

install-python:
	@tools/install-packages.sh build python python-headers
	[ -x "$(PYTHON_ENV)/bin/python" ] || python3 -m venv "$(PYTHON_ENV)"
	CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
	  "$(PYTHON_ENV)/bin/python" -m pip install . --config-settings build-dir=build/pip

deb: libraries
	@tools/install-packages.sh package
	cpack --config $(BUILD)/CPackConfig.cmake -B $(DIST)

package-tools: venv
	@tools/install-packages.sh package
	@tools/python-env.sh "$(VENV)" tools/requirements-package.txt

# auditwheel copies protobuf, fmt, libjpeg, libwebp and libzip, with what they need, into the wheel.
wheel: libraries package-tools
	rm -f build/wheel/*.whl $(DIST)/*.whl
	CXX=$(call configured,CMAKE_CXX_COMPILER) CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) \
	  CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) "$(VENV)/bin/python" -m pip wheel . --quiet --no-deps \
	  --no-build-isolation --disable-pip-version-check --wheel-dir build/wheel -C build-dir=build/wheel \
	  -C cmake.define.OCTET_WARNINGS_AS_ERRORS=$(call configured,OCTET_WARNINGS_AS_ERRORS)
	PATH="$(VENV)/bin:$$PATH" auditwheel repair --wheel-dir $(DIST) build/wheel/*.whl

# The wheel goes into an environment of its own, which borrows the test tools from the usual one.
wheel-env: wheel
	"$(VENV)/bin/python" -m venv --clear --without-pip $(WHEEL_ENV)
	echo "$(VENV)"/lib/python*/site-packages >$$(echo $(WHEEL_ENV)/lib/python*/site-packages)/tools.pth
	$(WHEEL_ENV)/bin/python -m pip install --quiet --disable-pip-version-check $(DIST)/*.whl

clients-venv: venv
	@tools/python-env.sh "$(CACHE)/venv-clients" tools/requirements-clients.txt "$(VENV)"

torch-clients-venv:
	@tools/python-env.sh "$(CACHE)/venv-optimum" tools/requirements-optimum.txt
	@tools/python-env.sh "$(CACHE)/venv-torch-clients" tools/requirements-torch-clients.txt \
	  "$(CACHE)/venv-optimum"

test-package: wheel-env clients-venv
	$(WHEEL_ENV)/bin/python -m pytest test/package $(ARGS)

test-clients: wheel-env clients-venv torch-clients-venv
	$(WHEEL_ENV)/bin/python -m pytest test/package/test_clients.py test/package/torch_clients.py $(ARGS)

bench-clients: wheel-env clients-venv torch-clients-venv
	$(WHEEL_ENV)/bin/python -m bench.clients $(ARGS)

test-source: configure package-tools
	"$(VENV)/bin/python" -m pytest test/package/from_source.py $(ARGS)

test-portability: build venv
	JOBS=$(JOBS) MODEL="$(MODEL)" tools/test-portability.sh $(ON)
