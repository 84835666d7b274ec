# The targets of docs/arm.md.

.PHONY: test-arm bench-arm

QUICK_ARM_TESTS := extreme products*,layers that are cut*,MatMulInteger with a large*,GELU joins*,$\
  an elementwise chain*,pools over whole*

test-arm:
	JOBS=$(JOBS) tools/arm-build.sh aarch64-quick test_int8
	build/qemu-arm -cpu max build/aarch64-quick/test/test_int8 --test-case="$(QUICK_ARM_TESTS)"
	build/qemu-arm -cpu cortex-a53 build/aarch64-quick/test/test_int8 --test-case="extreme products*"

bench-arm: build venv
	@tools/install-packages.sh llvm-mca
	cmake --build $(BUILD) --target bench_count_instructions
	JOBS=$(JOBS) tools/arm-build.sh aarch64 bench_worker
	"$(VENV)/bin/python" -m bench.arm
