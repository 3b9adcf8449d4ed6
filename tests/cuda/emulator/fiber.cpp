// swapcontext makes a system call, so it only enters each new stack once. From then on _setjmp and _longjmp switch,
// which need no assembly for any processor. The fortified _longjmp would refuse to jump between stacks.
#undef _FORTIFY_SOURCE

#include "fiber.h"

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstring>

namespace emulator {
namespace {

constexpr size_t kStackBytes = 256 << 10;

Fiber *newest;
ucontext_t maker;

// Stacks that all began at the same place in a page would compete for a few sets of the cache.
size_t next_stagger() {
    static size_t made = 0;
    return made++ % 64 * 320;
}

}  // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry) {
    void *stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    mprotect(stack, getpagesize(), PROT_NONE);  // an overflow traps
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = kStackBytes - next_stagger();
    makecontext(&context, begin, 0);
    newest = this;
    swapcontext(&maker, &context);
    rewind();
}

void Fiber::begin() {
    Fiber *volatile self = newest;
    if (!_setjmp(self->start_)) setcontext(&maker);
    self->entry_();
}

void Fiber::switch_to(Fiber &next) {
    if (!_setjmp(place_)) _longjmp(next.place_, 1);
}

void Fiber::rewind() { memcpy(place_, start_, sizeof place_); }

}  // namespace emulator
