// ask CARD RANK < OPS: plans conv ops for a card that is described in cuDNN's JSON. Each gm_op follows its case count.
// Prints cuDNN's version and then a line for each op: its kernel, and whether cuDNN would fuse its bias.
#include <cstdio>
#include <cstdlib>

#include "cuda/products/products.h"

int main(int, char **arguments) try {
    using namespace gm::cuda;
    printf("%ld\n", Cudnn::version());
    Cudnn cudnn(arguments[1]);
    int32_t cases;
    gm_op op;
    while (fread(&cases, sizeof cases, 1, stdin) && fread(&op, sizeof op, 1, stdin)) {
        const auto whole = convolution_for(op.kind, op.args.conv, cases);
        const MaybeKernel kernel = make_cudnn_kernel(op.kind, op.args.conv, cases, cudnn, atoi(arguments[2]));
        const char *otherwise = whole ? "refused" : "not for cuDNN";
        printf("%s\t%d\n", kernel ? kernel->name.c_str() : otherwise, whole && whole->bias && cudnn.plan(*whole));
    }
} catch (const std::exception &error) {
    fprintf(stderr, "%s\n", error.what());
    return 1;
}
