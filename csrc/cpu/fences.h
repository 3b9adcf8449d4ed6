// AddressSanitizer cannot tell one tensor of an arena from the next. So in a checked build the arenas are closed
// while a batch runs, and each kernel has just its own memory opened. In any other build this does nothing.
// Among ranks the tensors stay open, since MPI works on them between kernels.
#pragma once

#include "cpu/program.h"
#include "ops/all.h"
#include "runtime/validate.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace gm::cpu {

#ifdef __SANITIZE_ADDRESS__
constexpr bool kChecked = true;
inline void set_open(const void *first, int64_t bytes, bool open) {
    (open ? __asan_unpoison_memory_region : __asan_poison_memory_region)(first, bytes);
}
#else
constexpr bool kChecked = false;
inline void set_open(const void *, int64_t, bool) {}
#endif

class ClosedArenas {
public:
    explicit ClosedArenas(const Machine &machine) : machine_(machine) { set_all(machine.exchanges.has_value()); }
    ~ClosedArenas() { set_all(true); }

private:
    void set_all(bool open) const {
        for (const Memory *arena :
             {&machine_.state, &machine_.work, &machine_.tiles, &machine_.kept, &machine_.scratch})
            set_open(arena->data(), arena->bytes(), open);
    }

    const Machine &machine_;
};

// The memory of one op.
class Fence {
public:
    Fence(const gm_program &program, const gm_op &op, const gm_stage &stage, const Machine &machine) {
        if (!kChecked || machine.exchanges) return;
        Demands unused;
        Checker checker(room_of(program, stage, INT64_MAX), unused);
        checker.seen = &tensors_;
        visit_op(op.kind, [&](auto kind) { kind.check(op.args.*kind.args, checker); });
    }

    // What all teams use; open for a whole stage.
    void set_shared(const Kernel &kernel, const Slice &step, const char *kept, bool open) const {
        set_open(kept, kernel.kept_bytes, open);
        for (const gm_tensor &t : tensors_)
            if (t.space == GM_STATE || t.space == GM_WORK) set_tensor(t, step, open);
    }

    // One team's; open for one call.
    void set_own(const Kernel &kernel, const Work &work, bool open) const {
        set_open(work.scratch, kernel.scratch_bytes, open);
        for (const gm_tensor &t : tensors_)
            if (t.space == GM_TILE && work.spaces[GM_TILE]) set_tensor(t, work, open);
    }

private:
    static void set_tensor(const gm_tensor &t, const Slice &slice, bool open) {
        set_open(slice(t).data, slice.count(t) * type_bytes(t.type), open);
    }

    std::vector<gm_tensor> tensors_;
};

}  // namespace gm::cpu
