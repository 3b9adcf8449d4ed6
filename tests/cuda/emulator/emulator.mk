# The CUDA library for a machine without a GPU: its own sources, over stand-ins for the CUDA runtime, cuBLASLt,
# cuDNN, NCCL and kernel launches. Read after csrc/Makefile, in that folder.

EMULATOR := ../tests/cuda/emulator
EMULATED := $(filter-out %/cudnn.cpp %/nccl.cpp,$(CUDA_SOURCES)) $(wildcard runtime/*.cpp)
EMULATOR_OBJECTS := $(patsubst %,$(BUILD)/%.emulated.o,$(EMULATED) $(notdir $(wildcard $(EMULATOR)/*.cpp)))
vpath %.cpp $(EMULATOR)

.PHONY: cuda-emulator
cuda-emulator: $(BUILD)/libgpumodel_emulated.so

# nvcc only finds CUDA's headers here. A misaligned access traps, as it would on a GPU.
$(BUILD)/%.emulated.o: %
	@mkdir -p $(@D)
	@$(NVCC) -x c++ -I$(EMULATOR) $(CUDA_FLAGS) -MMD -MP -c $< -o $@ \
	    -Xcompiler=-fsanitize=alignment,-fsanitize=signed-integer-overflow,-fsanitize-undefined-trap-on-error

$(BUILD)/libgpumodel_emulated.so: $(EMULATOR_OBJECTS)
	@$(CXX) -shared -pthread -Wl,--no-undefined $^ -ldl -o $@.new && mv $@.new $@

-include $(EMULATOR_OBJECTS:.o=.d)
