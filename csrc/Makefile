# Builds the native libraries. The top-level Makefile and setup.py both come here.
#
#   make cpu | cuda | onednn     cpu makes onednn too, where that extra is installed
#   PYTHON=    the interpreter whose wheels hold oneDNN, cuDNN and cuBLAS
#   OUT=       where the libraries go; BUILD= where the objects go
#   STRICT=1   warnings are errors, and so is a GPU kernel that spills registers
#   CHECKED=1  AddressSanitizer and UBSan, with the avx512_bf16 kernels built to run on any AVX2 machine
#   STANDALONE=1  link for a wheel: stripped, and with the C++ library inside, since older systems have an older one

PYTHON ?= python3
OUT ?= ../gpumodel/engine/lib
BUILD ?= ../build/native
CXXFLAGS ?= -O3

locate = $(shell $(PYTHON) locate.py $(1) $(2))

WARNINGS := -Wall -Wextra -Wno-psabi $(if $(STRICT),-Werror)
# None of the floating-point switches changes a finite result but for the sign of a zero, or hides a NaN.
FLAGS := -std=c++17 -I. -fPIC -fvisibility=hidden -fno-math-errno -fno-trapping-math -fno-signed-zeros \
         -ffp-contract=fast -fno-strict-aliasing -pthread $(WARNINGS) $(CXXFLAGS)
FLAGS_avx2 := -mavx2 -mfma -DGM_LANES=8
FLAGS_avx512 := -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -DGM_LANES=16
FLAGS_avx512_bf16 := $(FLAGS_avx512) -mavx512bf16 -DGM_PAIRS
FLAGS_portable := -DGM_LANES=4
ifdef CHECKED
# The check of virtual calls takes a class that two libraries define for two classes.
FLAGS += -O1 -g1 -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -DGM_EMULATE_AVX512
FLAGS_avx512_bf16 := -mavx2 -mfma -DGM_LANES=16 -DGM_PAIRS
endif

ifdef STANDALONE
# Parts of the C++ library that we never call would ask for a newer C library.
STANDALONE_LINKING := -Xlinker --gc-sections -Xlinker --version-script=exports.map -Xlinker --strip-all
override LDFLAGS += -static-libstdc++ $(STANDALONE_LINKING)
endif

RUNTIME_OBJECTS := $(patsubst %.cpp,$(BUILD)/%.o,$(wildcard runtime/*.cpp))

.PHONY: cpu onednn
cpu: $(OUT)/libgpumodel_cpu.so $(OUT)/gpumodel.h

CPU_SOURCES := $(filter-out cpu/onednn.cpp,$(wildcard cpu/*.cpp))

ONEDNN := libgpumodel_onednn.so
ONEDNN_INCLUDE := $(call locate,onednn-devel-cpu-gomp,oneapi/dnnl/dnnl.hpp)
ONEDNN_LIB := $(call locate,onednn-cpu-gomp,libdnnl.so.3)
ifneq ($(and $(ONEDNN_INCLUDE),$(ONEDNN_LIB)),)
cpu onednn: $(OUT)/$(ONEDNN)
$(BUILD)/cpu/onednn.o: FLAGS += -fopenmp -isystem $(ONEDNN_INCLUDE)
else
# One from older sources must not be there when the extra comes back.
cpu:
	@rm -f $(OUT)/$(ONEDNN)
onednn:
	$(error oneDNN's wheels are not installed; `make onednn` in the checkout installs them)
endif

# In rising order, and linked in it: of an inline function that several sets compile, the linker keeps the first,
# which is then the one that asks least of the processor.
X86_SETS := avx2 $(if $(CHECKED),,avx512) avx512_bf16
INSTRUCTION_SETS := portable $(if $(filter x86_64%,$(shell $(CXX) -dumpmachine)),$(X86_SETS))
vector_objects = $(patsubst cpu/vector/%.cpp,$(BUILD)/$(1)/%.o,$(wildcard cpu/vector/*.cpp))
CPU_OBJECTS := $(RUNTIME_OBJECTS) $(CPU_SOURCES:%.cpp=$(BUILD)/%.o) \
               $(foreach set,$(INSTRUCTION_SETS),$(call vector_objects,$(set)))

# Another compiler or other CXXFLAGS build everything again, so that no wheel gets an object with -march=native, say.
SETTINGS_STAMP := $(BUILD)/settings-$(firstword $(shell { $(CXX) --version; echo $(CXXFLAGS); } | cksum))
$(CPU_OBJECTS) $(BUILD)/cpu/onednn.o: $(SETTINGS_STAMP)
$(SETTINGS_STAMP):
	@mkdir -p $(@D) && rm -f $(BUILD)/settings-* && touch $@

# Linked under another name first, so that a running program never sees half a library.
$(OUT)/libgpumodel_cpu.so: $(CPU_OBJECTS) | $(OUT)
	@echo "  link     $(@F)"
	@$(CXX) -shared $(FLAGS) $^ -ldl $(LDFLAGS) -o $@.new && mv $@.new $@

$(OUT)/$(ONEDNN): $(BUILD)/cpu/onednn.o | $(OUT)
	@echo "  link     $(@F)"
	@$(CXX) -shared $(FLAGS) -fopenmp $^ -L$(ONEDNN_LIB) -l:libdnnl.so.3 -Wl,-soname,$(ONEDNN) $(LDFLAGS) -o $@.new
	@mv $@.new $@

define compile
@mkdir -p $(@D)
@echo "  compile  $< $(2)"
@$(CXX) $(FLAGS) -fopenmp-simd $(1) -MMD -MP -c $< -o $@
endef

$(BUILD)/%.o: %.cpp
	$(call compile)

define vector_rule
$$(BUILD)/$(1)/%.o: cpu/vector/%.cpp
	$$(call compile,$$(FLAGS_$(1)) -DGM_VECTORS=$(1),($(1)))
endef
$(foreach set,$(INSTRUCTION_SETS),$(eval $(call vector_rule,$(set))))

$(OUT)/gpumodel.h: include/ops.h include/batches.h include/gpumodel.h | $(OUT)
	@cat $^ > $@

$(OUT):
	@mkdir -p $@

-include cuda/cuda.mk
-include $(CPU_OBJECTS:.o=.d) $(BUILD)/cpu/onednn.d
