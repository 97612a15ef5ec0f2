# The MPI plug-in, which only several ranks need.

MPI ?= $(shell pkg-config --exists mpi-c 2>/dev/null && echo 1 || echo 0)
MPI_SOURCES := $(if $(filter 1,$(MPI)),engine/parallel/mpi/table.c)

ifeq ($(MPI),1)
all: $(BUILD)/libstoker-mpi.so
endif

$(BUILD)/obj/engine/parallel/mpi/%.o $(BUILD)/tidy/engine/parallel/mpi/%.ok: \
    SOURCE_FLAGS += $(patsubst -I%,-isystem %,$(shell pkg-config --cflags mpi-c))

$(BUILD)/libstoker-mpi.so: $(call objects,$(MPI_SOURCES) base/error.c base/utf8.c)
	@echo "ld $@"
	@$(LINK) -shared -Wl,--no-undefined $^ $(shell pkg-config --libs mpi-c libutf8proc) -o $@
