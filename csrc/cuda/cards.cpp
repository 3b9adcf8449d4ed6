#include "cuda/cards.h"

#include <vector>

#include "cuda/handles.h"

namespace gm::cuda {
namespace {

int count_cards(int oldest_driver) {
    int version = 0, count = 0;
    cudaDriverGetVersion(&version);
    if (version == 0) throw std::runtime_error("no NVIDIA driver was found");
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorInsufficientDriver)
        throw std::runtime_error("the NVIDIA driver is for CUDA " + std::to_string(version / 1000) + ", but CUDA " +
                                 std::to_string(CUDART_VERSION / 1000) + " is needed; update the driver to release " +
                                 std::to_string(oldest_driver) + " or later");
    if (status == cudaErrorNoDevice)
        throw std::runtime_error("the NVIDIA driver shows no GPU; see `nvidia-smi` and $CUDA_VISIBLE_DEVICES");
    check(status, "looking for GPUs");
    return count;
}

Card read_card(int number) {
    cudaDeviceProp card;
    int kilohertz;
    check(cudaGetDeviceProperties(&card, number), "reading a GPU's properties");
    check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, number), "reading a GPU's clock");
    const int capability = 10 * card.major + card.minor;
    // The data-centre chips have at least twice the matrix throughput for each multiprocessor and cycle.
    const int width = capability == 80 || (card.major >= 9 && card.major <= 10) ? 2 : 1;
    return {number, card.name, capability, double(width) * card.multiProcessorCount * kilohertz};
}

std::string listing(const std::vector<Card> &cards, int oldest) {
    std::string text;
    for (const Card &card : cards)
        text += (text.empty() ? "; the GPUs here are " : ", ") + std::to_string(card.number) + " (" + card.name +
                (card.capability < oldest ? ", too old)" : ")");
    return text;
}

}  // namespace

Card choose_card(const gm_settings &settings) {
    const int number = settings.gpu, oldest = settings.oldest_capability;
    std::vector<Card> cards;
    for (int i = 0, count = count_cards(settings.oldest_driver); i < count; ++i) cards.push_back(read_card(i));
    if (number >= int(cards.size()))
        throw std::runtime_error("there is no GPU " + std::to_string(number) + listing(cards, oldest));

    const Card *chosen = nullptr;
    for (const Card &card : cards) {
        const bool allowed = card.capability >= oldest && (number < 0 || number == card.number);
        if (allowed && (!chosen || card.speed > chosen->speed)) chosen = &card;
    }
    if (!chosen)
        throw std::runtime_error("a GPU of compute capability " + std::to_string(oldest / 10) + "." +
                                 std::to_string(oldest % 10) + " or more is needed" + listing(cards, oldest));
    return *chosen;
}

}  // namespace gm::cuda
