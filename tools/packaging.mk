# The Makefile's targets for installing and packaging octet, and for testing the packages.

PREFIX ?= /usr/local
DIST := build/dist
WHEEL_ENV := build/wheel-env

# ccache then sees the same relative paths from build/release and build/wheel, so the wheel takes
# the library's objects from the main build.
export CCACHE_BASEDIR ?= $(CURDIR)
configured = $$(sed -n 's/^$(1):[A-Z]*=//p' $(BUILD)/CMakeCache.txt)

.PHONY: libraries install deb package-tools wheel test-package test-source test-portability

libraries: configure
	cmake --build $(BUILD) --parallel $(JOBS) --target octet octet_shared

install: libraries
	cmake --install $(BUILD) --prefix "$(PREFIX)" --strip
	@[ "$$(id -u)" != 0 ] || ldconfig

deb: libraries
	@tools/install-packages.sh package
	cpack --config $(BUILD)/CPackConfig.cmake -B $(DIST)

package-tools: venv
	@tools/install-packages.sh package
	@tools/python-env.sh "$(VENV)" tools/requirements-package.txt

# auditwheel copies protobuf, fmt, libwebp and libzip, with what they need, into the wheel.
wheel: libraries package-tools
	rm -f build/wheel/*.whl $(DIST)/*.whl
	CXX=$(call configured,CMAKE_CXX_COMPILER) CMAKE_CXX_COMPILER_LAUNCHER=$$(command -v ccache) \
	  CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) "$(VENV)/bin/python" -m pip wheel . --quiet --no-deps \
	  --no-build-isolation --disable-pip-version-check --wheel-dir build/wheel -C build-dir=build/wheel \
	  -C cmake.define.OCTET_WARNINGS_AS_ERRORS=$(call configured,OCTET_WARNINGS_AS_ERRORS)
	PATH="$(VENV)/bin:$$PATH" auditwheel repair --wheel-dir $(DIST) build/wheel/*.whl

# The wheel goes into an environment of its own, which borrows the test tools from the usual one.
test-package: wheel
	"$(VENV)/bin/python" -m venv --clear --without-pip $(WHEEL_ENV)
	echo "$(VENV)"/lib/python*/site-packages >$$(echo $(WHEEL_ENV)/lib/python*/site-packages)/tools.pth
	$(WHEEL_ENV)/bin/python -m pip install --quiet --disable-pip-version-check $(DIST)/*.whl
	$(WHEEL_ENV)/bin/python -m pytest test/package $(ARGS)

test-source: configure package-tools
	"$(VENV)/bin/python" -m pytest test/package/from_source.py $(ARGS)

test-portability: build venv
	JOBS=$(JOBS) MODEL="$(MODEL)" tools/test-portability.sh $(ON)
