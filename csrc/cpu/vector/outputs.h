// What a forward product does with its sums while they are in the nearest cache: the bias, a folded batch norm, the
// addend and the neuron.
#pragma once

#include "cpu/vector/multiply.h"

namespace gm::cpu::GM_VECTORS {

class Outputs {
public:
    virtual ~Outputs() = default;

    // As in Kernel.
    virtual void begin(const Work &) {}
    // Stores rows of sums in y, from its index `first` and `step` apart, which is a multiple of the filters.
    virtual void write(const Work &work, Result sums, int64_t first, int64_t step, int rows, int columns) const = 0;
};

std::unique_ptr<Outputs> make_outputs(const gm_conv &a);

}  // namespace gm::cpu::GM_VECTORS
