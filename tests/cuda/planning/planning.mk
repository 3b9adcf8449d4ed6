# ask.cpp twice: over the real cuDNN, and over its stand-in. Read after csrc/Makefile, in that folder.

vpath %.cpp ../tests/cuda
planning = $(patsubst %,$(BUILD)/%.cpp.planning.o,$(1))
ASKING := $(call planning,planning/ask $(addprefix cuda/products/,convolution descriptor engines))
REAL := $(call planning,cuda/products/cudnn)
STAND_IN := $(call planning,$(addprefix emulator/,convolutions cudnn matrices))

.PHONY: cuda-planning
cuda-planning: $(BUILD)/ask-real $(BUILD)/ask-emulated

$(BUILD)/%.planning.o: % $(CUDA_SETTINGS)
	@mkdir -p $(@D)
	@$(NVCC) -x c++ $(CUDA_FLAGS) -O0 -MMD -MP -c $< -o $@

# Nothing is launched, so what launches kernels is left out. The test says where cuDNN is.
$(BUILD)/ask-real: $(ASKING) $(REAL) $(CUDNN_LIB)/libcudnn.so.9
$(BUILD)/ask-emulated: $(ASKING) $(STAND_IN)
$(BUILD)/ask-real $(BUILD)/ask-emulated:
	@$(CXX) -no-pie $^ -ldl -Wl,--unresolved-symbols=ignore-in-object-files -o $@

-include $(patsubst %.o,%.d,$(ASKING) $(REAL) $(STAND_IN))
