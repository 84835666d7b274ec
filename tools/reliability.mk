# The checks of docs/reliability.md that CI has no time for.

.PHONY: fuzz test-threads bench-scaling

fuzz: build venv
	@tools/install-packages.sh sanitize
	@cmake --preset fuzz --log-level=WARNING >/dev/null
	cmake --build build/fuzz --parallel $(JOBS) --target fuzzers
	"$(VENV)/bin/python" tools/fuzz.py $(ARGS)

test-threads:
	@tools/install-packages.sh build sanitize
	@cmake --preset threads --log-level=WARNING >/dev/null
	cmake --build build/threads --parallel $(JOBS) --target test_runtime test_session
	build/threads/test/test_runtime --test-suite=threads
	build/threads/test/test_session --test-suite=threads

bench-scaling: configure venv
	cmake --build $(BUILD) --parallel $(JOBS) --target bench_sessions
	"$(VENV)/bin/python" -m bench.scaling $(ARGS)
