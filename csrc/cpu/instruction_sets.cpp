#include "cpu/instruction_sets.h"

#include <stdexcept>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace gm::cpu {

namespace portable {
KernelPtr make_kernel(const gm_op &, const Teams &);
}
namespace avx2 {
KernelPtr make_kernel(const gm_op &, const Teams &);
}
namespace avx512 {
KernelPtr make_kernel(const gm_op &, const Teams &);
}
namespace avx512_bf16 {
KernelPtr make_kernel(const gm_op &, const Teams &);
}

InstructionSet choose_instruction_set(const std::string &name) {
#ifdef __x86_64__
    const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    [[maybe_unused]] const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                                             __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#endif
    const InstructionSet sets[] = {
#if defined(__x86_64__) && defined(GM_EMULATE_AVX512)
        {"avx512_bf16", has_avx2, false, avx512_bf16::make_kernel},
#elif defined(__x86_64__)
        // AMD's bf16 product does twice the work of its fp32 one. Intel's is reported to do less.
        {"avx512_bf16", has_avx512 && __builtin_cpu_supports("avx512bf16"), bool(__builtin_cpu_is("amd")),
         avx512_bf16::make_kernel},
        {"avx512", has_avx512, true, avx512::make_kernel},
#endif
#ifdef __x86_64__
        {"avx2", has_avx2, true, avx2::make_kernel},
#endif
        {"portable", true, true, portable::make_kernel},
    };
    std::string usable;
    for (const InstructionSet &set : sets) {
        if (!set.runs_here) continue;
        if (name.empty() ? set.pays : name == set.name) return set;
        usable += std::string(usable.empty() ? "" : ", ") + set.name;
    }
    throw std::invalid_argument("this processor does not run the instruction set '" + name + "'; use " + usable);
}

void flush_denormals_on_this_thread() {
#if defined(__x86_64__)
    constexpr unsigned kFlushResults = 1 << 15, kFlushInputs = 1 << 6;
    _mm_setcsr(_mm_getcsr() | kFlushResults | kFlushInputs);
#elif defined(__aarch64__)
    constexpr uint64_t kFlushToZero = 1 << 24;
    uint64_t control;
    asm volatile("mrs %0, fpcr" : "=r"(control));
    asm volatile("msr fpcr, %0" : : "r"(control | kFlushToZero));
#endif
}

}  // namespace gm::cpu
