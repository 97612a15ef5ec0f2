# `make run` builds stoker and opens the console. `make test` runs every check that needs no GPU,
# `make test-gpu` those that need one, and `make bench` the benchmarks. mk/install.mk installs and packages.
# Options: CUDA=1 or 0 (default: 1 where a GPU is present), MPI=1 or 0 (default: 1 where it is installed),
# SANITIZE=address,undefined or thread, WERROR=1.

comma := ,
BUILD ?= build$(if $(SANITIZE),/$(firstword $(subst $(comma), ,$(SANITIZE))))
MAKEFLAGS += --no-print-directory --no-builtin-rules
ifeq ($(MAKELEVEL)$(filter -j%,$(MAKEFLAGS)),0)
MAKEFLAGS += -j$(shell nproc)
endif
.DELETE_ON_ERROR:
.SECONDARY:

LIBRARY_FOLDERS := $(wildcard base kernels chat_templates mm engine)
LIBRARY_SOURCES := $(sort $(shell find $(LIBRARY_FOLDERS) -name '*.c' ! -path 'engine/parallel/mpi/*'))
PROGRAM_SOURCES := $(sort $(shell find tui -name '*.c' 2>/dev/null))
EMBEDDED_FILES := $(sort $(shell find configs chat_templates -name '*.json' -o -name '*.jinja' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

PACKAGES := jansson libpcre2-8 libutf8proc libevent_core libevent_extra libevent_pthreads libcurl libcrypto \
            expat ncursesw readline md4c libpng libjpeg libwebp libwebpdemux
# The plug-in and the program must agree on the op table.
OPS_BUILD_ID := $(shell cat kernels/ops.h kernels/args.h kernels/matrix.h kernels/dtype.h base/status.h | cksum | cut -d' ' -f1)

CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wformat=2 -Wundef \
            -Wno-format-truncation -Wno-unknown-warning-option $(if $(WERROR),-Werror)
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
SOURCE_FLAGS := -std=c11 -I. -D_GNU_SOURCE -DOPS_BUILD_ID='"$(OPS_BUILD_ID)"' \
                $(filter -I% -DNCURSES%,$(shell pkg-config --cflags $(PACKAGES) 2>/dev/null))
COMPILE = $(CC) $(SOURCE_FLAGS) $(WARNINGS) $(SANITIZER_FLAGS) -pthread -fPIC -fvisibility=hidden \
          $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) $(SANITIZER_FLAGS) -pthread -Wl,--as-needed $(LDFLAGS)
LIBS := $(shell pkg-config --libs $(PACKAGES) 2>/dev/null) -lm -ldl

# A file's name says which instructions it may use; the CPU back end calls it only where they exist.
instruction_flags = $(if $(filter %_avx2.c,$(1)),$(AVX2)) $(if $(filter %_avx512.c,$(1)),$(AVX512)) \
                    $(if $(filter %_avx512bf16.c,$(1)),$(AVX512) -mavx512bf16 -mavx512vnni)
ifeq ($(shell uname -m),x86_64)
AVX2 := -mavx2 -mfma -mf16c
AVX512 := $(AVX2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
else
LIBRARY_SOURCES := $(filter-out %_avx2.c %_avx512.c %_avx512bf16.c,$(LIBRARY_SOURCES))
endif

.PHONY: all run packages clean
all: $(BUILD)/stoker

run: packages
	@$(MAKE) all
	@$(BUILD)/stoker $(MODEL)

packages:
	@sh mk/packages.sh build

clean:
	rm -rf build

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	@echo "cc $<"
	@$(COMPILE) $(call instruction_flags,$<) -MMD -MP -c $< -o $@

$(BUILD)/obj/embedded_files.o: mk/embed.sh base/embedded.h $(EMBEDDED_FILES)
	@mkdir -p $(@D)
	@sh mk/embed.sh $(patsubst %,'%',$(EMBEDDED_FILES)) | $(COMPILE) -x c -c - -o $@

$(BUILD)/libstoker.a: $(call objects,$(LIBRARY_SOURCES)) $(BUILD)/obj/embedded_files.o
	@rm -f $@
	@$(AR) qcs $@ $^

# The program without its main, so that unit tests can link its parts.
$(BUILD)/libtui.a: $(call objects,$(filter-out tui/main.c,$(PROGRAM_SOURCES)))
	@mkdir -p $(@D)
	@rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/stoker: $(BUILD)/obj/tui/main.o $(BUILD)/libtui.a $(BUILD)/libstoker.a
	@echo "ld $@"
	@$(LINK) $^ $(LIBS) -o $@

include mk/cuda.mk
include mk/mpi.mk
include mk/install.mk
include mk/test.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
