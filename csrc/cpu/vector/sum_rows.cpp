#include "cpu/vector/column_sums.h"
#include "cpu/vector/kernels.h"

namespace gm::cpu::GM_VECTORS {
namespace {

class SumRows final : public ColumnSums<1> {
public:
    SumRows(const gm_sum_rows &args, const Teams &teams) : ColumnSums(args.y.size, teams), a(args) {}

    void run(const Work &work) override {
        const View x = work(a.x);
        typed_alike({x}, [&](auto known) {
            each_run(work, work.count(a.x), [=](const Run run) GM_LAMBDA {
                Vec sum{};
                for (int64_t i = run.first; i < run.end; i += run.step) sum += run.read(known(x), i);
                run.add(0, sum);
            });
        });
    }

    void end(const Work &work) override {
        const View y = work(a.y);
        for (int64_t j = 0; j < width; ++j) y.set(j, float(total(work, 0, j)));
    }

private:
    const gm_sum_rows a;
};

}  // namespace

KernelPtr make_sum_rows(const gm_sum_rows &a, const Teams &teams) { return std::make_unique<SumRows>(a, teams); }

}  // namespace gm::cpu::GM_VECTORS
