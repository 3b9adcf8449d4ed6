// Group and layer normalisation, less their scale and shift.
#pragma once

#include "ops/checker.h"

namespace gm {

// The values of one group: a run of channels at each pixel of one image.
struct Group {
    int64_t first;
    int pixels, width, channels;

    GM_HD Group(const gm_standardise &a, int64_t i)
        : first(i / a.groups * (a.x.size / a.images) + i % a.groups * (a.channels / a.groups)),
          pixels(int(a.x.size / a.images / a.channels)),
          width(a.channels / a.groups),
          channels(a.channels) {}

    GM_HD int size() const { return pixels * width; }
    GM_HD int64_t place(int k) const { return first + k / width * channels + k % width; }
};

// `mean(term)` averages term(place) over a group, and `each(call)` calls call(place). The team kernels have their own.
template <class Mean, class Each>
GM_HD void standardise(const gm_standardise &a, const Slice &s, const Mean &mean, const Each &each) {
    const View x = s(a.x), y = s(a.y), dy = s(a.dy);
    const float centre = mean([&](int64_t i) { return x[i]; });
    const float gain = 1 / sqrtf(mean([&](int64_t i) { return (x[i] - centre) * (x[i] - centre); }) + a.epsilon);
    const auto standard = [&](int64_t i) { return (x[i] - centre) * gain; };
    if (!dy) return each([&](int64_t i) { y.set(i, standard(i)); });
    const float offset = mean([&](int64_t i) { return dy[i]; });
    const float slope = mean([&](int64_t i) { return dy[i] * standard(i); });
    each([&](int64_t i) { y.set(i, gain * (dy[i] - offset - slope * standard(i))); });
}

// Its own gradient op too, where dy is given.
struct Standardise {
    static constexpr auto args = &gm_args::standardise;

    static void check(const gm_standardise &a, Checker &check) {
        check.cases(a.x, a.x.size);
        check.result(a.y, a.x.size, true);
        if (given(a.dy)) check.like(a.dy, a.x);
        require(a.x.size % check.product({a.images, a.channels}) == 0 && a.groups >= 1 && a.channels % a.groups == 0,
                "the groups and channels do not divide the size");
    }
    static int64_t count(const gm_standardise &a, const Slice &s) { return int64_t(s.cases) * a.images * a.groups; }

    struct Mean {
        Group group;

        template <class Term> GM_HD float operator()(const Term &term) const {
            double sum = 0;
            for (int k = 0; k < group.size(); ++k) sum += term(group.place(k));
            return float(sum / group.size());
        }
    };

    struct Each {
        Group group;

        template <class Call> GM_HD void operator()(const Call &call) const {
            for (int k = 0; k < group.size(); ++k) call(group.place(k));
        }
    };

    GM_HD static void run(const gm_standardise &a, const Slice &s, int64_t i) {
        standardise(a, s, Mean{{a, i}}, Each{{a, i}});
    }
};

Standardise op_of(Kind<GM_OP_STANDARDISE>);

}  // namespace gm
