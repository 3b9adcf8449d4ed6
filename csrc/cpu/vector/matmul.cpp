// The product of two whole arrays. Each thread packs a panel of b's columns at a time.
#include "cpu/vector/kernels.h"
#include "cpu/vector/multiply.h"

namespace gm::cpu::GM_VECTORS {
namespace {

void pack(const gm_matmul &m, const float *b, int64_t first, int columns, float *panel) {
    if (columns < kPanel) std::fill_n(panel, packed_floats(m.depth, kPanel), 0.0f);
    if (!m.b_transposed)
        for (int64_t k = 0; k < m.depth; ++k) copy(panel + k * kPanel, b + k * m.columns + first, columns);
    else
        for (int j = 0; j < columns; ++j)
            for (int64_t k = 0; k < m.depth; ++k) panel[k * kPanel + j] = b[(first + j) * m.depth + k];
}

}  // namespace

KernelPtr make_matmul(const gm_matmul &m, const Teams &teams) {
    const int64_t panel_floats = packed_floats(m.depth, kPanel);
    KernelPtr kernel = simple_kernel("vector", [=](const Work &work) {
        if (!work.run->rate(m.rate).due) return;
        const float *a = work(m.a).as<float>();
        const Left left = m.a_transposed ? Left{a, 1, m.rows} : Left{a, m.depth, 1};
        parallel_for(divide_up(m.columns, kPanel), [&](int64_t i, int worker) {
            float *panel = reinterpret_cast<float *>(work.scratch) + worker * panel_floats;
            const int columns = int(lesser<int64_t>(kPanel, m.columns - i * kPanel));
            pack(m, work(m.b).as<float>(), i * kPanel, columns, panel);
            const Result result{work(m.y).as<float>() + i * kPanel, m.columns};
            multiply(left, Right::packed(panel, m.depth), result, m.rows, columns, m.depth);
        });
    });
    kernel->scratch_bytes = teams.threads * panel_floats * int64_t(sizeof(float));
    return kernel;
}

}  // namespace gm::cpu::GM_VECTORS
