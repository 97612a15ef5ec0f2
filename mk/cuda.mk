# The CUDA plug-in: machine code for sm_80 and sm_90a, and PTX for later cards.

NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
CUDA ?= $(if $(and $(NVCC),$(wildcard /dev/nvidiactl /dev/dxg)),1,0)
CUDA_SOURCES := $(wildcard kernels/cuda/*.cu)
CUDA_OBJECTS := $(patsubst %.cu,$(BUILD)/obj/%.o,$(CUDA_SOURCES))
CUDA_TARGETS ?= -gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90a,code=sm_90a
NVCC_FLAGS := -std=c++17 -O3 -I. -DOPS_BUILD_ID='"$(OPS_BUILD_ID)"' $(CUDA_TARGETS) \
              -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra,-Wno-missing-field-initializers \
              $(if $(WERROR),-Werror=all-warnings -Xcompiler=-Werror)

ifeq ($(CUDA),1)
ifeq ($(NVCC),)
$(error CUDA=1 needs nvcc: install the CUDA toolkit, or set NVCC)
endif
all: $(BUILD)/libstoker-cuda.so
endif

$(BUILD)/obj/%.o: %.cu
	@mkdir -p $(@D)
	@echo "nvcc $<"
	@$(NVCC) $(NVCC_FLAGS) -MMD -MP -c $< -o $@

$(BUILD)/libstoker-cuda.so: $(CUDA_OBJECTS) $(call objects,base/error.c base/utf8.c)
	@echo "ld $@"
	@$(NVCC) -shared $(CUDA_TARGETS) $^ -lcublasLt -lutf8proc -Xlinker=--no-undefined \
	    -Xlinker=-rpath=$(abspath $(dir $(NVCC))../lib64) -o $@
