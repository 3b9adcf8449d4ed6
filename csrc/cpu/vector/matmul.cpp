// The product of two whole arrays.
#include "cpu/vector/kernels.h"
#include "cpu/vector/packing.h"

namespace gm::cpu::GM_VECTORS {

KernelPtr make_matmul(const gm_matmul &m, const Teams &teams) {
    const Blocks blocks(m.rows, m.columns, teams.threads);
    KernelPtr kernel = simple_kernel("vector", [=](const Work &work) {
        if (!work.run->rate(m.rate).due) return;
        const Operand a = m.a_transposed ? Operand{work(m.a), m.rows, Operand::kAcross}
                                         : Operand{work(m.a), m.depth, Operand::kAlong};
        const Operand b = m.b_transposed ? Operand{work(m.b), m.depth, Operand::kAlong}
                                         : Operand{work(m.b), m.columns, Operand::kAcross};
        parallel_for(blocks.count(), [&](int64_t block, int worker) {
            const Span rows = blocks.rows(block), columns = blocks.columns(block);
            const Result result{work(m.y).as<float>() + int64_t(rows.begin) * m.columns + columns.begin, m.columns};
            pack_and_multiply(a.from(rows.begin, 0), b.from(columns.begin, 0), result, rows.size(), columns.size(),
                              m.depth, {}, reinterpret_cast<float *>(work.scratch) + worker * piece_floats());
        });
    });
    kernel->scratch_bytes = teams.threads * piece_floats() * int64_t(sizeof(float));
    return kernel;
}

}  // namespace gm::cpu::GM_VECTORS
