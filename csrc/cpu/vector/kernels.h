// Each gives null for a case that it leaves to the plain kernel.
#pragma once

#include "cpu/vector/vec.h"

namespace gm::cpu::GM_VECTORS {

KernelPtr make_load(const gm_transfer &a, const Teams &teams);
KernelPtr make_patches(int kind, const gm_conv &a, const Teams &teams);
KernelPtr make_banks(int kind, const gm_conv &a, const Teams &teams);
KernelPtr make_depthwise(int kind, const gm_conv &a, const Teams &teams);
KernelPtr make_winograd(int kind, const gm_conv &a, const Teams &teams);
KernelPtr make_pool(int kind, const gm_pool &a, const Teams &teams);
KernelPtr make_cross_norm(int kind, const gm_cross_norm &a, const Teams &teams);
KernelPtr make_batch_norm(int kind, const gm_batch_norm &a, const Teams &teams);
KernelPtr make_sum_rows(const gm_sum_rows &a, const Teams &teams);
KernelPtr make_neuron(int kind, const gm_neuron &a);
KernelPtr make_combine(const gm_combine &a);
KernelPtr make_splice(const gm_splice &a);
KernelPtr make_axis_map(const gm_axis_map &a);
KernelPtr make_pixel_softmax(int kind, const gm_pixel_softmax &a);
KernelPtr make_by_label(const gm_by_label &a);
KernelPtr make_dropout(const gm_random &a);
KernelPtr make_standardise(const gm_standardise &a, const Teams &teams);
KernelPtr make_matmul(const gm_matmul &a, const Teams &teams);
KernelPtr make_update(int kind, const gm_args &a);

}  // namespace gm::cpu::GM_VECTORS
