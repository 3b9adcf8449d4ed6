// A classifier's head in one launch: its last fc layer, softmax and cost, and the gradients back through all three.
// Each of them takes a case at a time, so a team takes one case through them all. Every result is written.
#include "cuda/join.h"
#include "cuda/kernels/classes.h"
#include "cuda/kernels/forms.h"
#include "ops/loss_scale.h"

namespace gm::cuda {
namespace {

// Each case reads all the weights again, from the cache. Beyond these a matrix product is faster.
constexpr int64_t kMostClasses = 32, kMostWeights = 1 << 16, kMostWeightsRead = 1 << 23;

// An op that is not there has no y.
struct HeadOps {
    gm_conv scores;
    gm_softmax softmax;
    gm_cost cost, gradient;
    gm_rescale rescale;
    gm_combine copy;
    gm_conv back;
};

struct Head : HeadOps {
    int type;  // of the fc layer's factors, if they are wide
    Slice s;

    template <class Call> GM_DEVICE void in_form(Call call) const {
        if (type == GM_BF16) call(Wide<GM_BF16>());
        else if (type == GM_F16) call(Wide<GM_F16>());
        else if (type == GM_F32) call(Wide<GM_F32>());
        else call(Narrow());
    }

    GM_DEVICE void operator()(const Team &team, int n) const {
        const auto then = [&](const gm_tensor &y, auto step) {
            if (!given(y)) return;
            step();
            team.wait();
        };
        const auto each_value = [&](const gm_tensor &y, auto value) {
            then(y, [&] { team.each(int(y.size), [&](int k) { s(y).set(n * y.size + k, value(n * y.size + k)); }); });
        };
        then(scores.y, [&] { in_form([&](auto form) { find_scores(form, team, n); }); });
        then(softmax.y, [&] { TeamSoftmax{softmax, s}(team, n); });
        then(cost.y, [&] { Logreg{cost, s}(team, n); });
        then(gradient.y, [&] { ClassGrad{gradient, s}(team, n); });
        each_value(rescale.y, [&](int64_t i) { return Rescale::value(s(rescale.x)[i], s(rescale.factor)[0]); });
        each_value(copy.y, [&](int64_t i) { return copy.alpha * s(copy.a)[i]; });
        if (!given(back.y)) return;
        __shared__ float gradients[kMostClasses];
        float *const dy = gradients;
        team.each(back.filters, [&](int filter) { dy[filter] = s(back.y)[n * back.filters + filter]; });
        team.wait();
        in_form([&](auto form) { send_back(form, team, n, dy); });
    }

    template <class Form> GM_DEVICE void find_scores(Form, const Team &team, int n) const {
        constexpr int N = Form::N;
        const gm_conv &a = scores;
        const auto term = [&](int filter, int pack) {
            const auto x = Form::decode(Form::fetch(s(a.x), n * a.channels + pack * N));
            const auto w = Form::decode(Form::fetch(s(a.w), filter * a.channels + pack * N));
            float sum = 0;
            unrolled<N>([&](int k) { sum += x[k] * w[k]; });
            return sum;
        };
        team.sum_each(a.filters, a.channels / N, term, [&](int filter, float sum) {
            if (given(a.bias)) sum += s(a.bias)[filter];
            s(a.y).set(n * a.filters + filter, a.relu ? rectify(sum) : sum);
        });
    }

    template <class Form> GM_DEVICE void send_back(Form, const Team &team, int n, const float *dy) const {
        constexpr int N = Form::N;
        const gm_conv &a = back;
        team.each(a.channels / N, [&](int pack) {
            Pack<N> dx{};
            GM_UNROLL_4
            for (int filter = 0; filter < a.filters; ++filter) {
                const auto w = Form::decode(Form::fetch(s(a.w), filter * a.channels + pack * N));
                unrolled<N>([&](int k) { dx[k] += dy[filter] * w[k]; });
            }
            store(s(a.x), n * a.channels + pack * N, dx);
        });
    }
};

bool is_small_fc(const gm_conv &a, int cases) {
    const auto one_place = [](const gm_windows &w) { return w.extent == 1 && w.size == 1 && w.count == 1 && !w.start; };
    return one_place(a.rows) && one_place(a.columns) && a.groups == 1 && a.filters <= kMostClasses &&
           a.w.size <= kMostWeights && a.w.size * cases <= kMostWeightsRead;
}

}  // namespace

void offer_head(const Join &join, Candidates &candidates) {
    HeadOps head{};
    int taken = 0;
    const auto take = [&](int kind, auto member, auto &args, auto suits) {
        if (join.is(taken, kind) && suits(join.ops[taken].args.*member)) args = join.ops[taken++].args.*member;
    };
    const auto is_small = [&](const gm_conv &a) { return is_small_fc(a, join.cases); };
    take(GM_OP_CONV, &gm_args::conv, head.scores, is_small);
    take(GM_OP_SOFTMAX, &gm_args::softmax, head.softmax, [](const gm_softmax &) { return true; });
    if (!given(head.softmax.y)) return;
    take(GM_OP_COST, &gm_args::cost, head.cost, [](const gm_cost &a) { return a.kind == GM_COST_LOGREG; });
    take(GM_OP_COST_GRAD, &gm_args::cost, head.gradient,
         [](const gm_cost &a) { return a.kind == GM_COST_LOGREG || a.kind == GM_COST_CROSSENT; });
    take(GM_OP_RESCALE, &gm_args::rescale, head.rescale, [](const gm_rescale &a) { return a.y.per_case; });
    take(GM_OP_COMBINE, &gm_args::combine, head.copy,
         [](const gm_combine &a) { return a.kind == GM_COMBINE_SUM && a.y.per_case && !given(a.b); });
    if (given(head.scores.y)) take(GM_OP_CONV_GRAD_INPUT, &gm_args::conv, head.back, is_small);
    if (taken < 2) return;

    const int64_t length = given(head.scores.y) ? kBlockThreads : head.softmax.y.size;
    const int type = wide_type(head.scores.channels | head.back.channels, {head.scores.x, head.scores.w, head.back.w});
    const auto launch = [=](const Work &work) {
        launch_teams(work.stream, work.cases, length, Head{head, type, work});
    };
    offer(candidates, taken, Kernel{"head", launch});
}

}  // namespace gm::cuda
