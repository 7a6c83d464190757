# CMake does the building. `make demo` and `make test` also install what they need.
PREFIX ?= /usr/local
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
VENV := $(shell scripts/python-env --path)

.PHONY: all demo test sanitize fuzz lint bench install clean test-build
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

all:
	@scripts/packages --check build
	cmake -S . -B build $(CMAKE_FLAGS)
	cmake --build build -j $(JOBS) --target pawl

demo:
	@scripts/packages build
	@$(MAKE) all
	@scripts/demo

test-build:
	@scripts/packages build test
	@scripts/python-env
	cmake -S . -B build -DPAWL_TESTS=ON $(CMAKE_FLAGS)
	cmake --build build -j $(JOBS)

test: test-build
	ctest --test-dir build -j $(JOBS) --output-on-failure
	@! grep -h -e '^skipped' -e 'SKIPPED' build/Testing/Temporary/LastTest.log || echo "Some C tests were skipped."
	$(VENV)/bin/pytest -n $(JOBS) --dist loadfile

CLANG_BUILD = CC=clang CXX=clang++ cmake -S . -DPAWL_TESTS=ON -DPAWL_SANITIZE=ON -DPAWL_WERROR=ON

sanitize:
	@scripts/packages build test lint
	$(CLANG_BUILD) -B build/sanitize
	cmake --build build/sanitize -j $(JOBS)
	ctest --test-dir build/sanitize -j $(JOBS) --output-on-failure

fuzz:
	@scripts/packages build test lint
	$(CLANG_BUILD) -B build/fuzz -DPAWL_FUZZ=ON
	cmake --build build/fuzz -j $(JOBS) --target fuzzers
	@scripts/fuzz build/fuzz $(JOBS)

lint:
	@scripts/packages build test lint
	@scripts/python-env
	$(CLANG_BUILD) -B build/sanitize
	@scripts/lint build/sanitize $(VENV) $(JOBS)

bench: test-build
	@scripts/demo --text-only
	$(VENV)/bin/python bench/yardstick.py build/demo/licences.txt

install: all
	cmake --install build --prefix "$(PREFIX)"

clean:
	rm -rf build
