// libcudnn is a shell that loads its parts when they are first needed. If one is missing it aborts the process, or
// finds no engine for anything and reports success. So we load them first.
#include "cuda/products/cudnn.h"

#include <cudnn_graph.h>
#include <dlfcn.h>

#include <filesystem>

namespace gm::cuda {

std::string Cudnn::load() {
    Dl_info shell;
    dladdr(reinterpret_cast<void *>(cudnnGetVersion), &shell);
    for (const std::string part : {"graph", "heuristic", "engines_precompiled", "engines_runtime_compiled"}) {
        const auto path = std::filesystem::path(shell.dli_fname).replace_filename("libcudnn_" + part + ".so.9");
        if (!dlopen(path.c_str(), RTLD_LAZY)) return dlerror();
    }
    return "";
}

int64_t Cudnn::version() { return load().empty() ? int64_t(cudnnGetVersion()) : 0; }

}  // namespace gm::cuda
