# The CUDA library for a machine without a GPU: its own sources, over stand-ins for the CUDA runtime, cuBLASLt,
# cuDNN and NCCL. Read after csrc/Makefile, in that folder.
#
#   make -f Makefile -f ../tests/cuda/emulator/emulator.mk BUILD=FOLDER cuda-emulator
#
# makes FOLDER/lib, in which the product finds a card if $GPUMODEL_LIBRARIES and $LD_LIBRARY_PATH both name it.

EMULATOR := ../tests/cuda/emulator
vpath %.cpp $(EMULATOR)
vpath %.cu $(EMULATOR)/..

emulated = $(patsubst %,$(BUILD)/%.emulated.o,$(1))
EMULATED_RUNTIME := $(call emulated,card.cpp errors.cpp faults.cpp fiber.cpp grid.cpp instructions.cpp streams.cpp)
EMULATED_HOST := $(call emulated,collectives.cpp convolutions.cpp cublas.cpp cudnn.cpp matrices.cpp \
                                 $(wildcard runtime/*.cpp) $(filter-out %.cu %/cudnn.cpp %/nccl.cpp,$(CUDA_SOURCES)))
EMULATED_KERNELS := $(call emulated,$(filter %.cu,$(CUDA_SOURCES)))

.PHONY: cuda-emulator cuda-probes
cuda-emulator: $(addprefix $(BUILD)/lib/,libgpumodel_cuda.so libcuda.so.1 libgpumodel_cpu.so gpumodel.h)
cuda-probes: $(BUILD)/libprobes.so

# nvcc only finds CUDA's headers here. A misaligned access traps, as it would on a GPU.
$(BUILD)/%.emulated.o: % $(CUDA_SETTINGS)
	@mkdir -p $(@D)
	@$(NVCC) -x c++ -I$(EMULATOR) $(CUDA_FLAGS) $(EMULATED_FLAGS) -MMD -MP -c $< -o $@ \
	    -Xcompiler=-fsanitize=alignment,-fsanitize=signed-integer-overflow,-fsanitize-undefined-trap-on-error

$(BUILD)/%.cu.emulated.o: EMULATED_FLAGS := -include device_code.h -Xcompiler=-O2,-fsanitize=bounds,-Wno-unknown-pragmas
$(call emulated,grid.cpp fiber.cpp instructions.cpp convolutions.cpp matrices.cpp): EMULATED_FLAGS := -Xcompiler=-O2
$(call emulated,driver.cpp): EMULATED_FLAGS := -Xcompiler=-fvisibility=default

# __shared__ variables are the kernels' only thread-local ones. The linker keeps the order of its input, so all of
# them lie between two marks that are linked before and after the kernels.
$(BUILD)/shared_memory_%.o:
	@mkdir -p $(@D)
	@echo 'thread_local char shared_memory_$*;' | $(CXX) -x c++ -fPIC -fvisibility=hidden -c - -o $@
between_marks = $(BUILD)/shared_memory_start.o $(1) $(BUILD)/shared_memory_end.o

$(BUILD)/lib/libgpumodel_cuda.so: $(EMULATED_RUNTIME) $(EMULATED_HOST) $(call between_marks,$(EMULATED_KERNELS))
$(BUILD)/libprobes.so: $(EMULATED_RUNTIME) $(call between_marks,$(call emulated,probes.cu))
$(BUILD)/lib/libcuda.so.1: $(call emulated,driver.cpp)
$(BUILD)/lib/libgpumodel_cuda.so $(BUILD)/libprobes.so $(BUILD)/lib/libcuda.so.1:
	@mkdir -p $(@D)
	@$(CXX) -shared -pthread -Wl,--no-undefined,-Bsymbolic $^ -ldl -o $@.new && mv $@.new $@

$(BUILD)/lib/libgpumodel_cpu.so $(BUILD)/lib/gpumodel.h:
	@mkdir -p $(@D)
	@ln -sf $(abspath $(OUT)/$(@F)) $@

-include $(patsubst %.o,%.d,$(EMULATED_RUNTIME) $(EMULATED_HOST) $(EMULATED_KERNELS) \
                            $(call emulated,driver.cpp probes.cu))
