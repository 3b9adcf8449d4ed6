/* Tensors, and the ops on them. Part of the interface: see gpumodel.h. */

/* ---- Tensors. An image is stored as [height][width][channels], and cases follow one another. ---- */

enum gm_space {
    GM_ABSENT,    /* an optional tensor that is not given */
    GM_STATE,     /* weights and momentum: kept, and shared by all programs */
    GM_CONSTANTS, /* the program's tables */
    GM_WORK,      /* lives within one step */
    GM_TILE,      /* lives within one stage, and holds only the cases that one thread has in hand */
    GM_SPACES
};

enum gm_type { GM_F32, GM_BF16, GM_U16, GM_I32, GM_F16 };

typedef struct {
    int32_t space, type;
    int32_t per_case; /* 1: `size` values for each case; 0: `size` values in all */
    int64_t size;
    int64_t offset; /* bytes into the space; a multiple of 256 */
} gm_tensor;

/* ---- Ops. A gradient op shares its forward op's arguments, where x and y then hold gradients. ---- */

/* Window j of `count` covers `size` places, `dilation` apart, from start + j * stride, of an axis with `extent`. */
typedef struct {
    int32_t extent, size, stride, start, count, dilation;
} gm_windows;

/* Feeds and outputs are planar, [channels][pixels]; `channels` says how the tensor interleaves them. */
typedef struct {
    gm_tensor x;
    int32_t port; /* which feed or output */
    int32_t start, channels;
} gm_transfer;

typedef struct {
    gm_tensor x, y;
    int32_t x_channels, y_channels;
} gm_reorder;

enum gm_method {
    GM_PATCHES,  /* term by term */
    GM_WINOGRAD, /* stride and dilation 1, 3x3 or 5x5, one group, not local */
    GM_LIBRARY   /* oneDNN; cuDNN or cuBLASLt */
};

/* Also fc (one pixel) and local. w is [output pixel, if local][filter][row][column][channel of the group].
 * The tensors that an op reads have one type, the bias apart; weight gradients are fp32. Without the library, fp32
 * weights may also meet bf16 activations, and a kernel may then round them. */
typedef struct {
    gm_tensor x, w, y;
    gm_tensor bias; /* optional; fp32, per filter or per output */
    gm_windows rows, columns;
    int32_t channels, filters, groups, local, relu, method;
    int32_t tf32; /* fp32 factors may be rounded to TF32 */
    /* For Winograd: the side of a square of outputs, which is 4, or with 3x3 filters also 2 or 5; and whether
     * transformed bf16 activations, and the weights, may be rounded to bf16 again. */
    int32_t square, rounds_points;
    /* Optional, on a CPU without the library: between the bias, which is then per filter, and the neuron come a batch
     * norm with fixed moments and an addend, as in gm_batch_norm. */
    gm_tensor mean, variance, scale, shift, addend;
    int32_t activation;
    float epsilon;
} gm_conv;

/* y[j] is the sum of x[i] over all cases and all i with i mod y.size = j. */
typedef struct {
    gm_tensor x, y;
} gm_sum_rows;

enum gm_pool_kind { GM_POOL_MAX, GM_POOL_MAXABS, GM_POOL_AVG, GM_POOL_SUM };

/* A case is `images` images. `winners` has a bit for each place of each window that gets the gradient of a
 * maximum: [image][output pixel][word][channel], 16 places to a word. With `relu`, y <= 0 has no winner. */
typedef struct {
    gm_tensor x, y;
    gm_tensor winners; /* optional in the forward op */
    gm_windows rows, columns;
    int32_t images, channels, kind, relu, one_winner;
} gm_pool;

/* Over windows that tile the image: the largest value of each, or the least in a channel whose sign is negative.
 * The gradient op reads x and dy, and writes y. The first place that has a window's extreme gets its gradient. */
typedef struct {
    gm_tensor x, y, dy, signs;
    gm_windows rows, columns;
} gm_extremes;

/* y = x * (floor + scale * sum of squares) ^ -power. The gradient op reads x and dy, and writes y. */
typedef struct {
    gm_tensor x, y, dy;
    int32_t channels, size, blocked;
    float floor, scale, power;
} gm_cross_norm;

enum gm_activation { GM_ACTIVATION_NONE, GM_ACTIVATION_SILU, GM_ACTIVATION_GELU, GM_ACTIVATION_HARDSWISH };

/* One value per channel in all but x, y, dy and addend. See ops/batch_norm.h for what each op reads and writes. */
typedef struct {
    gm_tensor x, y, dy;
    gm_tensor mean, variance, scale, shift, dscale, dshift;
    gm_tensor addend;         /* optional, in the forward op: it is added before the neuron */
    int32_t relu, activation; /* the neuron: at most one of them */
    int32_t fixed; /* mean and variance are not this minibatch's own */
    int32_t shared; /* they and the sums are over all ranks' cases */
    float epsilon;
} gm_batch_norm;

typedef struct {
    gm_tensor mean, variance, running_mean, running_variance;
    int32_t pixels;
    float keep;
} gm_track_moments;

/* `table` has a row of means and variances for each of `shares`. PostMoments writes row `share` and zeroes the rest;
 * MergeMoments gives the moments of all the cases. */
typedef struct {
    gm_tensor mean, variance, table;
    int32_t share, shares;
} gm_pooled_moments;

/* A case is `images` images. In each, every group of channels gets mean 0 and variance 1.
 * With dy, y is the gradient at x instead. */
typedef struct {
    gm_tensor x, y, dy;
    int32_t images, channels, groups;
    float epsilon;
} gm_standardise;

enum gm_neuron_kind {
    GM_NEURON_LOGISTIC, GM_NEURON_RELU, GM_NEURON_BRELU, GM_NEURON_SOFTRELU, GM_NEURON_ABS, GM_NEURON_SQUARE,
    GM_NEURON_SQRT, GM_NEURON_TANH, GM_NEURON_LINEAR, GM_NEURON_LOG, GM_NEURON_DRELU, GM_NEURON_POWER,
    GM_NEURON_LAB, GM_NEURON_GELU, GM_NEURON_SILU, GM_NEURON_LRELU, GM_NEURON_HARDSIGMOID, GM_NEURON_HARDSWISH,
    GM_NEURON_GELUTANH, GM_NEURON_ELU, GM_NEURON_SOFTPLUS, GM_NEURON_MISH, GM_NEURON_EXP, GM_NEURON_SIGN,
    GM_NEURON_KINDS
};

/* The gradient op writes y = dy * slope(x), where x is the neuron's input or output: see ops/neuron.h. */
typedef struct {
    gm_tensor x, y, dy;
    int32_t kind;
    float a, b, c;
} gm_neuron;

enum gm_combine_kind {
    GM_COMBINE_SUM,     /* alpha * a + beta * b; b is optional */
    GM_COMBINE_MAX,
    GM_COMBINE_PRODUCT,
    GM_COMBINE_IF_EQUAL /* c where a = b, else 0 */
};

/* b may be shorter than y in a sum or product, and is then repeated within each case. */
typedef struct {
    gm_tensor a, b, c, y;
    int32_t kind;
    float alpha, beta;
} gm_combine;

/* A case is `rows` rows. Each row of y is cut, from `start`, out of a's row followed by b's (optional). */
typedef struct {
    gm_tensor a, b, y;
    int32_t rows, start;
} gm_splice;

/* y[o][j][i] = sum of weights[k] * x[o][sources[k]][i] over k from starts[j] up to starts[j + 1]. */
typedef struct {
    gm_tensor x, y, starts, sources, weights;
    int32_t outer, inner;
} gm_axis_map;

/* `stream` keeps one layer's random numbers apart from another's. */
typedef struct {
    gm_tensor x, y;
    uint32_t stream;
    float keep, scale;   /* dropout only */
    int32_t whole_cases; /* dropout only: one draw for each case */
} gm_random;

typedef struct {
    gm_tensor x, y;
    uint32_t stream;
    int32_t channels, x_side, y_side;
    int32_t sizes; /* how many intermediate sizes there are to draw from */
} gm_random_scale;

/* `memory` has x.size values for each place of a step. Recall copies them to x, and Remember from it. */
typedef struct {
    gm_tensor x, memory;
} gm_carry;

/* The gradient op reads the probabilities in x, and dy. */
typedef struct {
    gm_tensor x, y, dy;
} gm_softmax;

/* A softmax over each run of `classes` values, or its logarithm. The gradient op reads that output in x, and dy. */
typedef struct {
    gm_tensor x, y, dy;
    int32_t classes, logarithm;
} gm_pixel_softmax;

enum gm_by_label_kind {
    GM_BY_LABEL_OWN,    /* y[pixel] = x[pixel][label]; without x, 1 */
    GM_BY_LABEL_SPREAD, /* y[pixel][label] = x[pixel], or without x, 1; the other classes get 0 */
    GM_BY_LABEL_KEPT,   /* y[pixel][class] = x[pixel][class] */
    GM_BY_LABEL_WRONG   /* y[pixel] = 1 unless the label is the first class with the largest x */
};

/* `targets` has a label for each pixel. y is multiplied by the label's weight, and is 0 where the label is `ignored`
 * or no class. */
typedef struct {
    gm_tensor targets, x, y;
    gm_tensor class_weights; /* optional */
    int32_t kind, classes, ignored;
} gm_by_label;

/* With GM_COST_GIVEN, x holds the values already. */
enum gm_cost_kind { GM_COST_LOGREG, GM_COST_CROSSENT, GM_COST_BCE, GM_COST_DCE, GM_COST_SUM2, GM_COST_GIVEN };

/* y is each case's values; in the gradient op, the gradient at x.
 * logreg's targets are a label, or else a label, a second label and the second one's share. */
typedef struct {
    gm_tensor targets, x, y;
    gm_tensor class_weights; /* optional; in bce and dce, of each output's positive targets */
    int32_t kind, topk;
    /* In the gradient op: it is wanted below the softmax or logistic that made x.
     * In logreg's values: x holds the scores below a softmax. */
    int32_t through;
    float coeff, positive_weight, smoothing; /* smoothing is for logreg and crossent */
    int32_t weigh_first;                     /* the targets are weighted before they are smoothed, not after */
    float gamma; /* in logreg, bce and dce, each term -ln p is multiplied by (1 - p) ^ gamma */
} gm_cost;

enum gm_update_kind { GM_UPDATE_MOMENTUM, GM_UPDATE_NESTEROV, GM_UPDATE_ADAMW };

/* Accumulate: pending += take * gradient.
 * Update: changes w and inc, and for AdamW mean and squares: see ops/update.h.
 * LookAhead: mean = momentum * mean + g; w = g + momentum * mean, where w is no weights but Muon's direction.
 * g is gain times `pending`, which is then zeroed; failing that, times `gradient`; failing that, 0. */
typedef struct {
    gm_tensor gradient, pending, w, inc;
    gm_tensor copy; /* optional: w in the type that the net computes in */
    gm_tensor mean, squares, updates;
    gm_tensor norm; /* optional: a squared norm. g is scaled by what would bring its root down to `clip` */
    gm_tensor proceed; /* optional: one value. If it is 0, the step is skipped as if its rate were not due */
    int32_t kind, rate;
    float squares_momentum, epsilon, clip;
} gm_update;

/* average += share * (w - average), where the share starts high and falls to 1 - keep. */
typedef struct {
    gm_tensor w, average, updates;
    gm_tensor copy; /* optional: the average in the type that the net computes in */
    int32_t rate;
    float keep;
} gm_average;

/* Adds 1 to `updates` in a step where the rate is due. */
typedef struct {
    gm_tensor updates;
    gm_tensor proceed; /* as in gm_update */
    int32_t rate;
} gm_count;

/* y = x * factor[0]. A factor of 0 gives 0, even where x is not finite. */
typedef struct {
    gm_tensor x, factor, y;
} gm_rescale;

/* `scale` is the factor on the costs' gradients, and the count of steps since it last changed. `sum` is that of all
 * the weights' gradients. y becomes what takes the factor out of them again, or 0 if they have overflowed. */
typedef struct {
    gm_tensor sum, scale, y;
} gm_adjust_scale;

/* y[j] = before[j] + the sum of x[i] over all i with i mod y.size = j.
 * With `squares` it sums (x[i] * take) ^ 2 instead, in a step where the rate is due. */
typedef struct {
    gm_tensor x, y;
    gm_tensor before; /* optional */
    int32_t squares, rate;
} gm_fold;

/* y = x / sqrt(squares), or 0 if x is. `squares` is one value. */
typedef struct {
    gm_tensor x, squares, y;
} gm_unit;

/* y = a * b, of `rows` x `depth` and `depth` x `columns`, each stored as it is or transposed.
 * In a step where the rate is not due, y may be left as it is. */
typedef struct {
    gm_tensor a, b, y;
    int32_t rows, columns, depth, a_transposed, b_transposed, rate;
    int32_t tf32; /* the factors may be rounded to TF32 */
} gm_matmul;

/* w is [parts][filters][length]; a filter's norm is taken over all parts. */
typedef struct {
    gm_tensor w, copy;
    int32_t rate, parts, filters, contrast;
    float low, high;
} gm_limit;

/* Between ranks. Reduce: x becomes its sum over the group `senders`.
 * Move: x, which `senders` hold, arrives in y at `receivers`. A rank gives x if it is among the first, and y if it is
 * among the second. Cases are shared out within a group; any other tensor is whole at each of its ranks.
 * Both only begin. Await, with the same arguments, ends the one with that ticket. */
typedef struct {
    gm_tensor x, y;
    int32_t senders, receivers;
    int32_t x_shares, y_shares; /* the sizes of the two groups */
    int32_t ticket;
} gm_exchange;

enum gm_op_kind {
    GM_OP_LOAD, GM_OP_STORE, GM_OP_REORDER, GM_OP_CONV, GM_OP_CONV_GRAD_INPUT, GM_OP_CONV_GRAD_WEIGHTS,
    GM_OP_SUM_ROWS, GM_OP_POOL, GM_OP_POOL_GRAD, GM_OP_CROSS_NORM, GM_OP_CROSS_NORM_GRAD, GM_OP_MOMENTS,
    GM_OP_TRACK_MOMENTS, GM_OP_BATCH_NORM, GM_OP_BATCH_NORM_SUMS, GM_OP_BATCH_NORM_GRAD, GM_OP_NEURON,
    GM_OP_NEURON_GRAD, GM_OP_COMBINE, GM_OP_SPLICE, GM_OP_AXIS_MAP, GM_OP_DROPOUT, GM_OP_NOISE,
    GM_OP_RANDOM_SCALE, GM_OP_SOFTMAX, GM_OP_SOFTMAX_GRAD, GM_OP_COST, GM_OP_COST_GRAD, GM_OP_ACCUMULATE,
    GM_OP_UPDATE, GM_OP_LIMIT, GM_OP_STANDARDISE, GM_OP_RECALL, GM_OP_REMEMBER, GM_OP_LOOK_AHEAD,
    GM_OP_AVERAGE, GM_OP_COUNT, GM_OP_FOLD, GM_OP_UNIT, GM_OP_MATMUL, GM_OP_POST_MOMENTS, GM_OP_MERGE_MOMENTS,
    GM_OP_REDUCE, GM_OP_MOVE, GM_OP_AWAIT, GM_OP_RESCALE, GM_OP_ADJUST_SCALE, GM_OP_PIXEL_SOFTMAX,
    GM_OP_PIXEL_SOFTMAX_GRAD, GM_OP_BY_LABEL, GM_OP_EXTREMES, GM_OP_EXTREMES_GRAD, GM_OP_KINDS
};

typedef union {
    gm_transfer transfer;
    gm_reorder reorder;
    gm_conv conv;
    gm_sum_rows sum_rows;
    gm_pool pool;
    gm_extremes extremes;
    gm_cross_norm cross_norm;
    gm_batch_norm batch_norm;
    gm_track_moments track_moments;
    gm_neuron neuron;
    gm_combine combine;
    gm_splice splice;
    gm_axis_map axis_map;
    gm_random random;
    gm_random_scale random_scale;
    gm_softmax softmax;
    gm_pixel_softmax pixel_softmax;
    gm_by_label by_label;
    gm_cost cost;
    gm_update update;
    gm_limit limit;
    gm_standardise standardise;
    gm_carry carry;
    gm_average average;
    gm_count count;
    gm_fold fold;
    gm_unit unit;
    gm_matmul matmul;
    gm_pooled_moments pooled_moments;
    gm_exchange exchange;
    gm_rescale rescale;
    gm_adjust_scale adjust_scale;
} gm_args;

typedef struct {
    int32_t kind;
    int32_t steady; /* the program changes nothing that this op reads, but for the tensors with cases */
    gm_args args;
} gm_op;
