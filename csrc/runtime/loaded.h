// Functions of a shared library that is not linked, since only some runs need it.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace gm {

// It stays loaded for good.
class LoadedLibrary {
public:
    LoadedLibrary(const char *name, const std::string &cure) : handle_(dlopen(name, RTLD_NOW)) {
        if (!handle_) throw std::runtime_error(dlerror() + ("; " + cure));
    }

    template <class Function> void find(Function &function, const char *name) const {
        function = reinterpret_cast<Function>(dlsym(handle_, name));
        if (!function) throw std::runtime_error(std::string("the function ") + name + " was not found");
    }

private:
    void *handle_;
};

}  // namespace gm
