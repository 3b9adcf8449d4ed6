// Sparse maps along the height or the width, a vector of the values inside that axis at a time.
#include "cpu/vector/kernels.h"

namespace gm::cpu::GM_VECTORS {

KernelPtr make_axis_map(const gm_axis_map &a) {
    if (a.inner == 1) return nullptr;
    return simple_kernel("vector", [=](const Work &work) {
        const int64_t inner = a.inner, places = a.starts.size - 1, line_size = a.x.size / a.outer;
        const int32_t *starts = work(a.starts).as<int32_t>(), *sources = work(a.sources).as<int32_t>();
        const View weights = work(a.weights);
        parallel_ranges(work.count(a.y) / inner, divide_up(kLeastValues, inner), [&](int64_t begin, int64_t end, int) {
            typed_alike({work(a.x), work(a.y)}, [&](auto known) GM_LAMBDA {
                View line = known(work(a.x)) + begin / places * line_size;
                const View y = known(work(a.y));
                for (int64_t row = begin, j = begin % places; row < end; ++row) {
                    const int first = starts[j], last = starts[j + 1];
                    each_vector(inner, [&](int64_t i, int64_t lanes) GM_LAMBDA {
                        Vec sum{};
                        for (int k = first; k < last; ++k)
                            sum += weights[k] * load(line + (sources[k] * inner + i), lanes);
                        store(y + (row * inner + i), sum, lanes);
                    });
                    if (++j == places) j = 0, line = line + line_size;
                }
            });
        });
    });
}

}  // namespace gm::cpu::GM_VECTORS
