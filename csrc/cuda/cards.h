#pragma once

#include <string>

#include "runtime/api.h"

namespace gm::cuda {

struct Card {
    int number;
    std::string name;
    int capability;  // 90 for 9.0
    double speed;    // only good for comparing cards
};

// The card that the settings ask for. Throws if there is none that can be used.
Card choose_card(const gm_settings &settings);

}  // namespace gm::cuda
