// onednn.cpp is a library of its own, since oneDNN is an extra. Unless Python has loaded it, the vector kernels take
// every op.
#include <dlfcn.h>

#include "cpu/kernel.h"
#include "cpu/thread_pool.h"

namespace gm::cpu {
namespace {

template <class Function> Function find_loaded(const char *name) {
    void *library = dlopen("libgpumodel_onednn.so", RTLD_NOW | RTLD_NOLOAD);
    return reinterpret_cast<Function>(library ? dlsym(library, name) : nullptr);
}

}  // namespace

KernelPtr make_library_kernel(const gm_op &op, const Teams &teams) {
    static const auto make = find_loaded<Kernel *(*)(const gm_op &, const Teams &)>("gm_onednn_kernel");
    static const auto run_on_its_threads = find_loaded<ThreadPool::Runner>("gm_onednn_run");
    KernelPtr kernel(make ? make(op, teams) : nullptr);
    if (kernel) ThreadPool::led()->borrow(run_on_its_threads);
    return kernel;
}

LibrarySupport library_support() {
    static const auto support = find_loaded<LibrarySupport (*)()>("gm_onednn_support");
    return support ? support() : LibrarySupport{false, false, false};
}

}  // namespace gm::cpu
