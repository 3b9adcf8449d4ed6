# The emulated library with the real cuDNN in its stand-in's place, for benchmarks/gpu_steps.py. Read as emulator.mk is.

include ../tests/cuda/emulator/emulator.mk
vpath %.cpp ../tests/cuda/counting

WRAPPED := cudnnCreate cudnnDestroy cudnnSetStream cudnnBackendFinalize cudnnBackendExecute
COUNTING := $(call emulated,described_cudnn.cpp cuda/products/cudnn.cpp)

.PHONY: cuda-counting
cuda-counting: $(BUILD)/libcounting.so

$(BUILD)/libcounting.so: $(EMULATED_RUNTIME) $(filter-out $(call emulated,cudnn.cpp),$(EMULATED_HOST)) $(COUNTING) \
                         $(call between_marks,$(EMULATED_KERNELS))
	@$(CXX) -shared -pthread -Wl,--no-undefined,-Bsymbolic $(WRAPPED:%=-Wl,--wrap=%) $^ -ldl \
	    "$(CUDNN_LIB)/libcudnn.so.9" -Wl,-rpath,"$(CUDNN_LIB)" -o $@.new && mv $@.new $@

-include $(COUNTING:.o=.d)
