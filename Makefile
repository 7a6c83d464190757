# CMake does the building. `make demo` and `make test` also install what they need.
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
BUILD_PACKAGES := build $(if $(findstring PAWL_MPI=OFF,$(CMAKE_FLAGS)),,mpi)
VENV := $(shell scripts/python-env --path)

.PHONY: all demo test test-aarch64 test-slurm test-wheel sanitize fuzz lint bench install package wheel bundle gpu-check docs clean installable test-build clang-configure clang-build
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory
# The Python environment is compiled as it is used; without that, each import of PyTorch takes several times as long.
unexport PYTHONDONTWRITEBYTECODE

all:
	@scripts/packages --check $(BUILD_PACKAGES)
	cmake -S . -B build $(CMAKE_FLAGS)
	cmake --build build -j $(JOBS) --target pawl gpu_plug_in

demo:
	@scripts/packages $(BUILD_PACKAGES)
	@$(MAKE) all
	@scripts/demo

# The Python environment installs while the C code builds.
test-build:
	@scripts/packages $(BUILD_PACKAGES) test package
	cmake -S . -B build -DPAWL_TESTS=ON $(CMAKE_FLAGS)
	scripts/python-env & cmake --build build -j $(JOBS); built=$$?; wait $$! && exit $$built

test: test-build
	ctest --test-dir build -j $(JOBS) --output-on-failure
	@! grep -h -e '^skipped' -e 'SKIPPED' build/Testing/Temporary/LastTest.log || echo "Some C tests were skipped."
	$(VENV)/bin/pytest -n $(JOBS) --dist loadfile

test-aarch64:
	@scripts/packages aarch64
	@scripts/test-aarch64 $(JOBS)

test-slurm: all
	@scripts/packages slurm
	@scripts/python-env
	unshare --net --pid --fork --kill-child --mount-proc $(VENV)/bin/pytest tests/python/on_slurm.py

test-wheel: wheel
	@scripts/packages test debootstrap
	@scripts/python-env
	CMAKE_ARGS="$(CMAKE_FLAGS)" unshare --mount $(VENV)/bin/pytest tests/python/on_wheel.py

clang-configure:
	@scripts/packages $(BUILD_PACKAGES) test lint
	CC=clang CXX=clang++ cmake -S . -B build/clang -DPAWL_TESTS=ON -DPAWL_SANITIZE=ON -DPAWL_FUZZ=ON -DPAWL_WERROR=ON

clang-build: clang-configure
	cmake --build build/clang -j $(JOBS)

sanitize: clang-build
	ctest --test-dir build/clang -j $(JOBS) --output-on-failure

fuzz: clang-configure
	cmake --build build/clang -j $(JOBS) --target fuzzers
	@scripts/fuzz build/clang $(JOBS)

lint: clang-configure
	@scripts/python-env
	@scripts/lint build/clang $(VENV) $(JOBS)

bench: test-build
	@scripts/bench $(VENV)

installable:
	@scripts/packages $(BUILD_PACKAGES)
	cmake -S . -B build $(CMAKE_FLAGS)
	cmake --build build -j $(JOBS)

# A shell leaves the ~ of PREFIX=~/.local alone, unless it is bash.
install: installable
	cmake --install build --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

package: installable
	@scripts/packages package
	cd build && cpack

wheel:
	@scripts/packages $(BUILD_PACKAGES) wheel
	@scripts/wheel build/dist $(CMAKE_FLAGS)

# It needs the tests' programs, but none of their Python.
bundle:
	@scripts/packages $(BUILD_PACKAGES) test package
	cmake -S . -B build -DPAWL_TESTS=ON $(CMAKE_FLAGS)
	cmake --build build -j $(JOBS) --target pawl_manual pawl_shared pawl_static gpu_plug_in test_gpu
	@scripts/bundle build build/pawl-bundle.tar.gz

gpu-check: bundle
	@scripts/gpu-check build/pawl-bundle.tar.gz --no-build $(PARTS)

docs: all
	build/pawl --print settings >docs/reference/settings.md

clean:
	rm -rf build
