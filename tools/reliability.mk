# The checks of docs/reliability.md. CI has time only for test-threads.

.PHONY: fuzz test-threads bench-scaling

fuzz: build venv
	@tools/install-packages.sh sanitize
	@cmake --preset fuzz --log-level=WARNING >/dev/null
	cmake --build build/fuzz --parallel $(JOBS) --target fuzzers
	"$(VENV)/bin/python" -m tools.fuzz $(ARGS)

test-threads:
	@tools/install-packages.sh build sanitize
	@cmake --preset threads --log-level=WARNING >/dev/null
	cmake --build build/threads --parallel $(JOBS) --target test_threads
	build/threads/test_threads --test-suite=threads

bench-scaling: configure venv
	cmake --build $(BUILD) --parallel $(JOBS) --target bench_sessions
	"$(VENV)/bin/python" -m bench.scaling $(ARGS)
