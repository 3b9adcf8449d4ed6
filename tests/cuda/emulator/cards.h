// The emulated cards, for the stand-ins of both the runtime and the driver.
#pragma once

#include <sstream>

#include "emulator.h"

namespace emulator {

// The setting gives each card's name, compute capability times 10, and multiprocessors.
inline std::vector<cudaDeviceProp> cards() {
    std::istringstream words(setting("EMULATED_CARDS", "Emulated 90 132"));
    std::vector<cudaDeviceProp> found;
    cudaDeviceProp card{};
    for (int capability; words >> card.name >> capability >> card.multiProcessorCount; found.push_back(card)) {
        card.major = capability / 10;
        card.minor = capability % 10;
        const int kilobytes = card.major == 7                       ? 64
                              : capability == 80                    ? 163
                              : card.major == 9 || card.major == 10 ? 227
                                                                    : 99;
        card.sharedMemPerBlockOptin = kilobytes << 10;
    }
    return found;
}

inline int driver_version() { return refuses("version") ? 12040 : CUDART_VERSION; }

}  // namespace emulator
