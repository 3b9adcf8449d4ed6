// For kernels that know their tensors' type when they are compiled. They can fetch several packs before they decode
// any, and only with many reads under way does a GPU's memory give its bandwidth.
#pragma once

#include <initializer_list>

#include "cuda/kernels/pack.h"
#include "ops/neuron.h"

namespace gm::cuda {

// Wide packs of one type.
template <int kType> struct Wide {
    static constexpr int N = kWide;
    static constexpr bool kHalf = kType != GM_F32;
    using Values = Pack<N>;
    using Raw = std::conditional_t<kHalf, EightHalves, EightFloats>;

    GM_DEVICE static Raw fetch(View view, int i) { return view.as<Raw>()[unsigned(i) / N]; }

    GM_DEVICE static Values decode(const Raw &raw) {
        if constexpr (kHalf) return widen<kType>(raw);
        else return raw.values;
    }

    GM_DEVICE static Raw encode(const Values &values) {
        if constexpr (kHalf) return narrow<kType>(values);
        else return {values};
    }

    // Writes the values unless the tensor is absent, and gives them as an op that read them from it would have them.
    GM_DEVICE static Values emit(const Slice &s, const gm_tensor &t, int i, const Values &values) {
        const Raw raw = encode(values);
        if (given(t)) s(t).as<Raw>()[unsigned(i) / N] = raw;
        return decode(raw);
    }
};

// Single values of any type.
struct Narrow {
    static constexpr int N = 1;
    static constexpr bool kHalf = false;
    using Values = Pack<1>;
    using Raw = Values;

    GM_DEVICE static Raw fetch(View view, int i) { return load<1>(view, i); }
    GM_DEVICE static Values decode(const Raw &raw) { return raw; }

    GM_DEVICE static Values emit(const Slice &s, const gm_tensor &t, int i, const Values &values) {
        if (given(t)) store(s(t), i, values);
        if (t.type == GM_F32) return values;
        const uint16_t half = half_of(t.type, values[0]);
        return {{t.type == GM_BF16 ? from_bf16(half) : from_f16(half)}};
    }
};

constexpr int kNoWideType = -1;

// The one type of the tensors, if they have one and `run` is made of wide packs. Those without a size do not count.
inline int wide_type(int64_t run, std::initializer_list<gm_tensor> tensors) {
    const int type = tensors.begin()->type;
    for (const gm_tensor &t : tensors)
        if (t.size && t.type != type) return kNoWideType;
    return run % kWide ? kNoWideType : type;
}

// These give what `make(form)` does.
template <class Make> MaybeKernel in_wide_form(int type, Make make) {
    if (type == GM_BF16) return make(Wide<GM_BF16>());
    if (type == GM_F16) return make(Wide<GM_F16>());
    if (type == GM_F32) return make(Wide<GM_F32>());
    return {};
}

template <class Make> MaybeKernel in_any_form(int type, Make make) {
    return type == kNoWideType ? MaybeKernel(make(Narrow())) : in_wide_form(type, make);
}

// The tensor, made absent unless it is needed. It keeps its type, for what is rounded to that.
inline gm_tensor only_if(bool needed, gm_tensor t) {
    if (!needed) t.space = GM_ABSENT;
    return t;
}

// The neurons that go into other kernels.
inline bool is_fusible(int neuron) {
    return neuron == GM_NEURON_RELU || neuron == GM_NEURON_SILU || neuron == GM_NEURON_GELU ||
           neuron == GM_NEURON_HARDSWISH;
}

// Calls call(neuron) for a fusible one, whose kind is then a constant.
template <class Call> GM_DEVICE void with_neuron(int kind, Call call) {
    const auto of_kind = [](int constant) { return gm_neuron{{}, {}, {}, constant, 0, 0, 0}; };
    if (kind == GM_NEURON_RELU) call(of_kind(GM_NEURON_RELU));
    else if (kind == GM_NEURON_SILU) call(of_kind(GM_NEURON_SILU));
    else if (kind == GM_NEURON_GELU) call(of_kind(GM_NEURON_GELU));
    else call(of_kind(GM_NEURON_HARDSWISH));
}

template <int N> GM_DEVICE void apply_neuron(int kind, Pack<N> &x) {
    with_neuron(kind,
                [&](const gm_neuron &neuron) { unrolled<N>([&](int k) { x[k] = Neuron::value(neuron, x[k]); }); });
}

template <int N> GM_DEVICE void apply_slope(int kind, const Pack<N> &saved, Pack<N> &gradient) {
    with_neuron(kind, [&](const gm_neuron &neuron) {
        unrolled<N>([&](int k) { gradient[k] *= NeuronGrad::slope(neuron, saved[k]); });
    });
}

// A batch norm's map for a pack of channels, as in ops/batch_norm.h. One that has only a shift adds a bias.
template <int N> struct ChannelMap {
    Pack<N> mean{}, inverse_deviation{}, gain{}, shift{};

    GM_DEVICE ChannelMap(const gm_batch_norm &a, const Slice &s, int channel) {
        if (given(a.shift)) shift = load_exact<N>(s(a.shift), channel);
        unrolled<N>([&](int k) { gain[k] = 1; });
        if (!given(a.mean)) return;
        mean = load_exact<N>(s(a.mean), channel);
        const auto variance = load_exact<N>(s(a.variance), channel), scale = load_exact<N>(s(a.scale), channel);
        unrolled<N>([&](int k) {
            inverse_deviation[k] = 1 / sqrtf(variance[k] + a.epsilon);
            gain[k] = scale[k] * inverse_deviation[k];
        });
    }

    GM_DEVICE float standardise(const Pack<N> &x, int k) const { return (x[k] - mean[k]) * inverse_deviation[k]; }

    GM_DEVICE Pack<N> operator()(Pack<N> x) const {
        unrolled<N>([&](int k) { x[k] = (x[k] - mean[k]) * gain[k] + shift[k]; });
        return x;
    }
};

}  // namespace gm::cuda
