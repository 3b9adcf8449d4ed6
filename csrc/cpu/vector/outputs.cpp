#include "cpu/vector/outputs.h"

#include "cpu/vector/activations.h"
#include "ops/conv.h"

namespace gm::cpu::GM_VECTORS {
namespace {

class Biased final : public Outputs {
public:
    explicit Biased(const gm_conv &args) : a(args) {}

    void write(const Work &work, Result sums, int64_t first, int64_t step, int rows, int columns) const override {
        const float *bias = work(a.bias).as<float>();
        const int64_t biases = bias ? a.bias.size : 1, bias_step = step % biases;
        const float least = a.relu ? 0 : -INFINITY;
        typed(work(a.y) + first, [&](auto y) {
            for (int64_t i = 0, own = first % biases; i < rows;
                 ++i, own += bias_step - (own + bias_step < biases ? 0 : biases))
                each_vector(columns, [&](int64_t f, int64_t lanes) GM_LAMBDA {
                    const Vec sum =
                        load(sums.data + i * sums.row + f, lanes) + (bias ? load(bias + own + f, lanes) : Vec{});
                    store(y + (i * step + f), at_least(least, sum), lanes);
                });
        });
    }

private:
    const gm_conv a;
};

// The bias and the norm become one factor and one term for each filter.
template <class Activation> class Folded final : public Outputs {
public:
    explicit Folded(const gm_conv &args) : a(args), factors(a.filters, 1), terms(a.filters) {}

    void begin(const Work &work) override {
        for (int f = 0; f < a.filters; ++f) {
            terms[f] = given(a.bias) ? work(a.bias)[f] : 0;
            if (!given(a.mean)) continue;
            const Normaliser norm(a, work, f);
            factors[f] = norm.gain;
            terms[f] = norm(terms[f]);
        }
    }

    void write(const Work &work, Result sums, int64_t first, int64_t step, int rows, int columns) const override {
        const View y = work(a.y) + first, addend = given(a.addend) ? work(a.addend) + first : View{};
        const float *factor = factors.data() + first % a.filters, *term = terms.data() + first % a.filters;
        typed_alike({y, addend}, [=, neuron = activation](auto known) {
            for (int64_t i = 0; i < rows; ++i)
                each_vector(columns, [&](int64_t f, int64_t lanes) GM_LAMBDA {
                    Vec v = load(sums.data + i * sums.row + f, lanes) * load(factor + f, lanes) + load(term + f, lanes);
                    if (addend) v += load(known(addend) + (i * step + f), lanes);
                    store(known(y) + (i * step + f), neuron.value(v), lanes);
                });
        });
    }

private:
    const gm_conv a;
    const Activation activation{};
    std::vector<float> factors, terms;
};

}  // namespace

std::unique_ptr<Outputs> make_outputs(const gm_conv &a) {
    if (!is_folded(a)) return std::make_unique<Biased>(a);
    return with_activation(a, a.y, [&](auto neuron) -> std::unique_ptr<Outputs> {
        return std::make_unique<Folded<decltype(neuron)>>(a);
    });
}

}  // namespace gm::cpu::GM_VECTORS
