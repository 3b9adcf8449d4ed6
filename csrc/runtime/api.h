#pragma once

#include <stdint.h>

#pragma GCC visibility push(default)
extern "C" {
#include "include/feeds.h"
#include "include/ops.h"
// After the two that it builds on.
#include "include/gpumodel.h"
}
#pragma GCC visibility pop
