#pragma once

#include <stdexcept>

namespace gm {

struct OutOfMemory : std::runtime_error {
    using std::runtime_error::runtime_error;
};

}  // namespace gm
