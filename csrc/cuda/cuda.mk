# make cuda
#   NVCC=           a CUDA 13 compiler, if not that of the wheels. The PATH is never searched for one
#   ARCHITECTURES=  compute capabilities to make machine code for; newer cards compile the newest one's PTX
#   CUDNN_INCLUDE=, CUDNN_LIB=, CUBLAS_INCLUDE=, CUBLAS_LIB=  folders, if not those of the wheels

.PHONY: cuda
cuda: $(OUT)/libgpumodel_cuda.so $(OUT)/gpumodel.h

# Finding the wheels takes a moment, which other goals are spared.
ifneq ($(filter cuda%,$(MAKECMDGOALS)),)

ARCHITECTURES ?= 75 80 89 90 100 120

missing = $(error $(1) is missing; run `$(PYTHON) -m pip install -r $(CURDIR)/cuda/requirements.txt`)
in_wheel = $(or $(call locate,$(1),$(2)),$(call missing,$(1)))
ifndef NVCC
NVCC := $(call in_wheel,nvidia-cuda-nvcc,nvcc)/nvcc
# nvcc looks for the runtime in lib64, but its wheel puts it in lib.
RUNTIME_LIBS := -L$(call in_wheel,nvidia-cuda-runtime,libcudart_static.a)
endif
CUDNN_INCLUDE := $(call in_wheel,nvidia-cudnn-cu13,cudnn.h)
CUDNN_LIB := $(call in_wheel,nvidia-cudnn-cu13,libcudnn.so.9)
CUBLAS_INCLUDE := $(call in_wheel,nvidia-cublas,cublasLt.h)
CUBLAS_LIB := $(call in_wheel,nvidia-cublas,libcublasLt.so.13)

# A toolkit that is named here would be searched for headers before the wheels.
unexport CPATH

CUDA_SOURCES := $(wildcard cuda/*.cpp cuda/products/*.cpp cuda/kernels/*.cu cuda/tensor_cores/*.c*)
CUDA_OBJECTS := $(CUDA_SOURCES:%=$(BUILD)/%.o)

CUDA_FLAGS := -ccbin $(CXX) -std=c++17 -O1 -I. -isystem $(CUBLAS_INCLUDE) -isystem $(CUDNN_INCLUDE) \
              $(if $(STRICT),-Werror all-warnings) \
              $(addprefix -Xcompiler=,-fPIC -fvisibility=hidden -fno-strict-aliasing $(WARNINGS)) $(NVCCFLAGS)
# An older one's PTX would give a newer card tensor-core kernels with empty bodies.
NEWEST := $(lastword $(shell printf '%s\n' $(ARCHITECTURES) | sort -n))
CUDA_TARGETS := $(foreach a,$(ARCHITECTURES),-gencode arch=compute_$(a),code=sm_$(a)) \
                -gencode arch=compute_$(NEWEST),code=compute_$(NEWEST)
ifdef STRICT
CUDA_TARGETS += -Xptxas=--warn-on-spills,--warning-as-error
endif

# Rewritten only when it differs, so that another compiler or list of cards builds everything again.
CUDA_SETTINGS := $(BUILD)/cuda-settings
$(CUDA_SETTINGS): SETTINGS := $(NVCC) $(ARCHITECTURES) $(CUDA_FLAGS)
$(CUDA_SETTINGS): always
	@mkdir -p $(@D)
	@$(NVCC) --version > $@.new && grep -q 'release 13\.' $@.new || \
	    { echo "$(NVCC) is not CUDA 13's nvcc. Leave out NVCC= to use that of NVIDIA's wheels." >&2; exit 1; }
	@echo $(SETTINGS) >> $@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@
.PHONY: always

$(CUDA_OBJECTS): $(BUILD)/%.o: % $(CUDA_SETTINGS)
	@mkdir -p $(@D)
	@echo "  compile  $<"
	@$(NVCC) $(CUDA_FLAGS) $(CUDA_TARGETS) -MMD -MP -c $< -o $@

# Our copy of the CUDA runtime is hidden, so that it cannot be mixed up with another in the process. cuBLAS is named by
# its path, since its folder also holds the wheels' runtime, which another NVCC must not take.
$(OUT)/libgpumodel_cuda.so: $(RUNTIME_OBJECTS) $(CUDA_OBJECTS) | $(OUT)
	@echo "  link     $(@F)"
	@$(NVCC) -ccbin $(CXX) -shared -cudart static --no-device-link $^ -Xlinker --no-undefined,--exclude-libs=ALL \
	    $(RUNTIME_LIBS) -Xlinker \"$(CUDNN_LIB)/libcudnn.so.9\",\"$(CUBLAS_LIB)/libcublasLt.so.13\" \
	    $(if $(STANDALONE),-Xcompiler -static-libstdc++ $(STANDALONE_LINKING)) -o $@.new && mv $@.new $@

-include $(CUDA_OBJECTS:.o=.d) $(RUNTIME_OBJECTS:.o=.d)

endif
