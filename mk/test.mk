# Checks. Each tests/unit/test_NAME.c is a cmocka program, linked with the other files of that folder.

VENV ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/stoker/venv
UNIT_SOURCES := $(wildcard tests/unit/test_*.c)
UNIT_SUPPORT := $(filter-out $(UNIT_SOURCES),$(wildcard tests/unit/*.c))
UNIT_PROGRAMS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(UNIT_SOURCES))
C_SOURCES := $(LIBRARY_SOURCES) $(MPI_SOURCES) $(PROGRAM_SOURCES) $(shell find tests -name '*.c')
FORMATTED := $(shell find $(LIBRARY_FOLDERS) $(wildcard tui) tests -regex '.*\.\(c\|h\|cu\|cuh\)')
TYPED_PYTHON := $(shell find tests -name '*.py' ! -name 'test_*' ! -name conftest.py)

.PHONY: test test-gpu bench fuzz soak unit-programs venv lint lint-format lint-tidy lint-python format

test:
	@sh mk/packages.sh test
	@$(MAKE) venv
	@$(MAKE) WERROR=1 CUDA=$(if $(NVCC),1,0) all unit-programs $(BUILD)/bench/scheduler lint
	@$(MAKE) WERROR=1 SANITIZE=address,undefined unit-programs
	@$(MAKE) WERROR=1 SANITIZE=thread unit-programs
	@$(VENV)/bin/python tests/run.py build build/address build/thread

test-gpu:
	@sh mk/packages.sh test
	@$(MAKE) venv
	@$(MAKE) CUDA=1 all unit-programs
	@STOKER_TEST_DEVICE=cuda $(VENV)/bin/python tests/run.py build

bench: all
	@tests/bench/run figures $(if $(filter 1,$(CUDA)),cuda,cpu) $(ONLY)

soak: all venv
	@STOKER_TEST_DEVICE=$(if $(filter 1,$(CUDA)),cuda,cpu) $(VENV)/bin/python tests/e2e/soak.py $(REQUESTS)

unit-programs: $(UNIT_PROGRAMS)

$(BUILD)/libsupport.a: $(call objects,$(UNIT_SUPPORT))
	@mkdir -p $(@D)
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/tests/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/libsupport.a $(BUILD)/libtui.a $(BUILD)/libstoker.a
	@mkdir -p $(@D)
	@$(LINK) $^ $(LIBS) -lcmocka -o $@

# Each tests/drivers/NAME.c lets pytest call a part of the library. tests/e2e/drivers.py builds it.
DRIVEN_SOURCES := $(filter base/% chat_templates/% mm/% engine/text/% engine/decode/grammar/%,$(LIBRARY_SOURCES))
$(BUILD)/libdriven.a: $(call objects,$(DRIVEN_SOURCES)) $(BUILD)/obj/embedded_files.o
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/drivers/%: $(BUILD)/obj/tests/drivers/%.o $(BUILD)/libdriven.a
	@mkdir -p $(@D)
	@$(LINK) $^ $(LIBS) -o $@

$(BUILD)/drivers/%.so: $(BUILD)/obj/tests/drivers/%.o
	@mkdir -p $(@D)
	@$(LINK) -shared $^ -o $@

# tests/fuzz has two programs over one set of targets. pytest runs `seeded`, and `make fuzz` runs libFuzzer.
FUZZ_SOURCES := $(filter-out %/seeded.c %/guided.c,$(wildcard tests/fuzz/*.c))
$(BUILD)/fuzzers/%: $(BUILD)/obj/tests/fuzz/%.o $(call objects,$(FUZZ_SOURCES)) $(BUILD)/libtui.a $(BUILD)/libstoker.a
	@mkdir -p $(@D)
	@$(LINK) $(if $(filter guided,$*),-fsanitize=fuzzer) $^ $(LIBS) -o $@

# clang takes many minutes to instrument the unrolled kernels.
build/fuzz/obj/kernels/cpu/set_%.o: SANITIZER_FLAGS :=

fuzz:
	@sh mk/packages.sh fuzz
	@$(MAKE) venv
	@$(MAKE) CC=clang CFLAGS='-O1 -g' CUDA=0 SANITIZE=fuzzer-no-link,address,undefined BUILD=build/fuzz build/fuzz/fuzzers/guided
	@$(VENV)/bin/python tests/e2e/fuzzing.py build/fuzz $(or $(SECONDS),60) $(TARGETS)

$(BUILD)/bench/%: $(BUILD)/obj/tests/bench/%.o $(BUILD)/libstoker.a
	@mkdir -p $(@D)
	@$(LINK) $^ $(LIBS) -o $@

venv:
	@cmp -s tests/requirements.txt $(VENV)/requirements.txt || { \
	    echo "Installing the tests' Python packages into $(VENV)"; \
	    python3 -m venv $(VENV) && $(VENV)/bin/pip install -q -r tests/requirements.txt && \
	    cp tests/requirements.txt $(VENV)/; }

lint: lint-format lint-tidy lint-python

lint-format:
	@clang-format --dry-run -Werror $(FORMATTED)

lint-tidy: $(patsubst %.c,$(BUILD)/tidy/%.ok,$(C_SOURCES))

# Depends on the object, which depends on the headers.
$(BUILD)/tidy/%.ok: %.c $(BUILD)/obj/%.o .clang-tidy
	@mkdir -p $(@D)
	@echo "tidy $<"
	@clang-tidy --quiet $< -- $(SOURCE_FLAGS) $(call instruction_flags,$<) >$@.log 2>&1 || { cat $@.log; false; }
	@mv $@.log $@

lint-python: venv
	@$(VENV)/bin/ruff check -q tests
	@$(VENV)/bin/ruff format -q --check tests
	@$(VENV)/bin/mypy $(TYPED_PYTHON)

format:
	@clang-format -i $(FORMATTED)
	@$(VENV)/bin/ruff format -q tests
