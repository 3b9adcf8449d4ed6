// A conv op as a batch of matrix products over gathered patches: one for each group and, if local, output pixel.
//
// The patches are [row][batch][depth] and y is [row][batch][filter of the group], where a row is a case and,
// unless the layer is local, an output pixel. The weights are [batch][filter of the group][depth].
#include "cuda/kernels/staging.h"
#include "cuda/products/products.h"
#include "ops/conv.h"

namespace gm::cuda {
namespace {

Matrix transposed(Matrix matrix) {
    matrix.transposed = true;
    return matrix;
}

class Product {
public:
    Product(const gm_conv &a, int cases, Cublas &cublas, int rank)
        : a_(a),
          z_(a),
          cases_(cases),
          batches_(z_.banks * a.groups),
          rank_(rank),
          gathers_(!is_pointwise(a)),
          cublas_(cublas) {}

    int64_t patch_values() const { return rows() * batches_ * z_.depth; }

    MaybeKernel forward() const {
        // cuBLASLt adds an fp32 bias only to an fp32 result, and its ReLU is not promised to keep a NaN.
        const bool bias_only = given(a_.bias) && !a_.relu && batches_ == 1 && a_.bias.size == a_.filters;
        MaybeKernel kernel = bias_only && a_.y.type == GM_F32 ? forward(true) : std::nullopt;
        return kernel ? kernel : forward(false);
    }

    MaybeKernel input_gradient() const {
        const bool staged = gathers_ || (a_.y.type == GM_F32 && a_.x.type != GM_F32);
        const auto plan = plan_product(y(a_.y.type), w(), patches(staged ? GM_F32 : a_.x.type));
        if (!plan) return {};
        Kernel kernel{staged ? "cuBLASLt + sum of patches" : "cuBLASLt", {}};
        const int64_t workspace = kernel.take_scratch(plan->workspace_bytes);
        const int64_t gradients = kernel.take_scratch(staged ? patch_values() * type_bytes(GM_F32) : 0);
        kernel.launch = [=, a = a_](const Work &work) {
            const View result = staged ? View{work.scratch + gradients, GM_F32} : work(a.x);
            plan->launch({work(a.y).data, work(a.w).data, result.data, nullptr, work.scratch + workspace}, work.stream);
            if (staged) sum_patches({a, work(a.x), result}, work.cases, work.stream);
        };
        return kernel;
    }

    MaybeKernel weight_gradient() const {
        const auto plan = plan_product(transposed(y(a_.y.type)), patches(a_.x.type), w());
        if (!plan) return {};
        Kernel kernel{gathers_ ? "patches + cuBLASLt" : "cuBLASLt", {}};
        const int64_t workspace = kernel.take_scratch(plan->workspace_bytes);
        kernel.launch = [=, a = a_, gather = gatherer(kernel)](const Work &work) {
            void *gathered = gather(work);
            plan->launch({work(a.y).data, gathered, work(a.w).data, nullptr, work.scratch + workspace}, work.stream);
        };
        return kernel;
    }

private:
    int64_t rows() const { return int64_t(cases_) * z_.modules / z_.banks; }
    Matrix interleaved(int type, int64_t width) const { return {type, rows(), width, batches_ * width, width}; }
    Matrix patches(int type) const { return interleaved(type, z_.depth); }
    Matrix y(int type) const { return interleaved(type, z_.group_filters); }
    Matrix w() const { return {a_.w.type, z_.group_filters, z_.depth, z_.depth, int64_t(z_.group_filters) * z_.depth}; }

    std::optional<MatmulPlan> plan_product(Matrix left, Matrix right, Matrix result, bool bias = false) const {
        return cublas_.plan({left, right, result, batches_, bias, a_.tf32 != 0}, rank_);
    }

    // A call that gathers the patches, if they need it, and gives their address.
    std::function<void *(const Work &)> gatherer(Kernel &kernel) const {
        if (!gathers_) return [x = a_.x](const Work &work) { return work(x).data; };
        return [a = a_, offset = kernel.take_scratch(patch_values() * type_bytes(a_.x.type))](const Work &work) {
            const View gathered{work.scratch + offset, a.x.type};
            gather_patches({a, work(a.x), gathered}, work.cases, work.stream);
            return gathered.data;
        };
    }

    MaybeKernel forward(bool library_adds_bias) const {
        const bool unfinished = !library_adds_bias && (given(a_.bias) || a_.relu);
        // The sums wait in fp32, so that they are rounded only once.
        const bool staged = unfinished && a_.y.type != GM_F32;
        const Matrix result = y(staged ? GM_F32 : a_.y.type);
        const auto plan = plan_product(patches(a_.x.type), transposed(w()), result, library_adds_bias);
        if (!plan) return {};
        Kernel kernel{std::string(gathers_ ? "patches + " : "") + "cuBLASLt" + (unfinished ? " + finish" : ""), {}};
        const int64_t workspace = kernel.take_scratch(plan->workspace_bytes);
        const int64_t offset = kernel.take_scratch(staged ? values_in(a_.y, cases_) * type_bytes(GM_F32) : 0);
        kernel.launch = [=, a = a_, gather = gatherer(kernel)](const Work &work) {
            const View sums = staged ? View{work.scratch + offset, GM_F32} : work(a.y), bias = work(a.bias);
            plan->launch({gather(work), work(a.w).data, sums.data, bias.data, work.scratch + workspace}, work.stream);
            if (unfinished)
                finish({sums, work(a.y), bias, int(a.bias.size), a.relu != 0}, work.count(a.y), work.stream);
        };
        return kernel;
    }

    const gm_conv &a_;
    const ConvSizes z_;
    const int cases_, batches_, rank_;
    const bool gathers_;
    Cublas &cublas_;
};

}  // namespace

MaybeKernel make_patches_kernel(int kind, const gm_conv &a, int cases, Cublas &cublas, int rank) {
    const Product product(a, cases, cublas, rank);
    if (product.patch_values() > INT32_MAX) return {};
    if (kind == GM_OP_CONV) return product.forward();
    return kind == GM_OP_CONV_GRAD_INPUT ? product.input_gradient() : product.weight_gradient();
}

}  // namespace gm::cuda
