#pragma once

#include "ops/arguments.h"

#pragma GCC visibility push(default)
extern "C" {
#include "include/gpumodel.h"
}
#pragma GCC visibility pop
