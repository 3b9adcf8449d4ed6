// The same masks as the plain kernel's, drawn a stretch at a time so that both loops vectorise.
#include "cpu/vector/kernels.h"
#include "ops/random.h"

namespace gm::cpu::GM_VECTORS {
namespace {

KernelPtr make_case_dropout(const gm_random &a) {
    return simple_kernel("vector", [a](const Work &work) {
        parallel_for(work.cases, [&](int64_t n, int) {
            const float factor =
                Dropout::factor(a, philox(work.run->batch.seed, work.position(n), a.stream, 0).half_word(0));
            const View x = work(a.x) + n * a.x.size, y = work(a.y) + n * a.x.size;
            each_vector(a.x.size,
                        [&](int64_t i, int64_t lanes) GM_LAMBDA { store(y + i, load(x + i, lanes) * factor, lanes); });
        });
    });
}

}  // namespace

KernelPtr make_dropout(const gm_random &a) {
    if (a.whole_cases) return make_case_dropout(a);
    constexpr int kDraws = 32, kStretch = kDraws * Dropout::kValuesPerDraw;
    return simple_kernel("vector", [a](const Work &work) {
        parallel_ranges(work.cases, divide_up(kLeastValues, a.x.size), [&](int64_t begin, int64_t end, int) {
            const uint64_t seed = work.run->batch.seed;
            const float limit = a.keep * 65536, scale = a.scale;
            for (int64_t n = begin; n < end; ++n)
                for (int64_t first = 0; first < a.x.size; first += kStretch) {
                    const uint64_t position = work.position(n);
                    const uint32_t index = uint32_t(first / Dropout::kValuesPerDraw);
                    uint32_t words[4 * kDraws];
#pragma omp simd
                    for (int i = 0; i < kDraws; ++i) philox(seed, position, a.stream, index + i, words + 4 * i);
                    const View x = work(a.x) + (n * a.x.size + first), y = work(a.y) + (n * a.x.size + first);
                    each_vector(lesser<int64_t>(kStretch, a.x.size - first), [&](int64_t i, int64_t lanes) GM_LAMBDA {
                        const Vec draw =
                            __builtin_convertvector(Ints(load(reinterpret_cast<uint16_t *>(words) + i)), Vec);
                        store(y + i, load(x + i, lanes) * (draw < limit ? broadcast(scale) : Vec{}), lanes);
                    });
                }
        });
    });
}

}  // namespace gm::cpu::GM_VECTORS
