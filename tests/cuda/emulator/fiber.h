// A stack of its own to run code on, which can be left and taken up again without a system call.
#pragma once

#include <setjmp.h>

namespace emulator {

class Fiber {
public:
    // The caller's own stack.
    Fiber() = default;
    // A new stack, which is never freed. `entry` runs at the first switch to it, and must not return.
    explicit Fiber(void (*entry)());
    Fiber(const Fiber &) = delete;

    // Called on this fiber. Returns when another one switches back to it.
    void switch_to(Fiber &next);
    // Drops what it was doing, without unwinding: the next switch to it runs `entry` again.
    void rewind();

private:
    static void begin();

    void (*entry_)() = nullptr;
    jmp_buf start_, place_;
};

}  // namespace emulator
