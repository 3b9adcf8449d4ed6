// The part of the interface that kernels read. A change to the rest of it does not make them compile again.
#pragma once

#include <stdint.h>

extern "C" {
#include "include/batches.h"
#include "include/ops.h"
}
