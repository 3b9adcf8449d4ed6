#include "cpu/vector/kernels.h"

namespace gm::cpu::GM_VECTORS {

KernelPtr make_kernel(const gm_op &op, const Teams &teams) {
    const gm_args &a = op.args;
    switch (op.kind) {
        case GM_OP_LOAD: return make_load(a.transfer, teams);
        case GM_OP_CONV:
        case GM_OP_CONV_GRAD_INPUT:
        case GM_OP_CONV_GRAD_WEIGHTS:
            if (KernelPtr kernel = make_depthwise(op.kind, a.conv, teams)) return kernel;
            if (a.conv.method == GM_WINOGRAD) return make_winograd(op.kind, a.conv, teams);
            if (KernelPtr kernel = make_banks(op.kind, a.conv, teams)) return kernel;
            return make_patches(op.kind, a.conv, teams);
        case GM_OP_SUM_ROWS: return make_sum_rows(a.sum_rows, teams);
        case GM_OP_POOL:
        case GM_OP_POOL_GRAD: return make_pool(op.kind, a.pool, teams);
        case GM_OP_CROSS_NORM:
        case GM_OP_CROSS_NORM_GRAD: return make_cross_norm(op.kind, a.cross_norm, teams);
        case GM_OP_MOMENTS:
        case GM_OP_BATCH_NORM:
        case GM_OP_BATCH_NORM_SUMS:
        case GM_OP_BATCH_NORM_GRAD: return make_batch_norm(op.kind, a.batch_norm, teams);
        case GM_OP_NEURON:
        case GM_OP_NEURON_GRAD: return make_neuron(op.kind, a.neuron);
        case GM_OP_COMBINE: return make_combine(a.combine);
        case GM_OP_SPLICE: return make_splice(a.splice);
        case GM_OP_AXIS_MAP: return make_axis_map(a.axis_map);
        case GM_OP_PIXEL_SOFTMAX:
        case GM_OP_PIXEL_SOFTMAX_GRAD: return make_pixel_softmax(op.kind, a.pixel_softmax);
        case GM_OP_BY_LABEL: return make_by_label(a.by_label);
        case GM_OP_DROPOUT: return make_dropout(a.random);
        case GM_OP_STANDARDISE: return make_standardise(a.standardise, teams);
        case GM_OP_MATMUL: return make_matmul(a.matmul, teams);
        case GM_OP_ACCUMULATE:
        case GM_OP_UPDATE:
        case GM_OP_LOOK_AHEAD:
        case GM_OP_AVERAGE:
        case GM_OP_FOLD:
        case GM_OP_UNIT: return make_update(op.kind, a);
        default: return nullptr;
    }
}

}  // namespace gm::cpu::GM_VECTORS
