// Dynamic shared memory, cp.async, ldmatrix and mma.sync, as NVIDIA's PTX manual describes them.
//
// What the manual leaves undefined ends the kernel, whatever the order in which the threads happen to run: two threads
// that use a word between the same two barriers, unless both read, and any use of a copy before it is waited for.
//
// With $EMULATED_BANKS set, the lanes of a warp meet at every access to that memory, and its passes are counted.
#include "instructions.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "grid.h"
#include "ops/slice.h"

namespace emulator {
namespace {

constexpr unsigned kAllLanes = 0xffffffff;
constexpr int kBanks = 32, kBankBytes = 4, kRowBytes = 16;

struct Copy {
    int64_t address;
    const void *source;
    int bytes;
    char values[kRowBytes];  // as they were when it began
};

// The latest uses of a word. A stretch runs from one barrier to the next, and no two blocks have the same.
struct History {
    uint64_t written_in, read_in;
    int writer, reader;
    bool is_awaited;
};
constexpr int kSeveral = -1;

alignas(kRowBytes) char memory[256 << 10];
int64_t memory_bytes;
History histories[sizeof memory / kBankBytes];
uint64_t stretch;
bool counts_passes;
std::vector<std::vector<Copy>> copies;  // that each thread has under way

char *checked(int64_t address, int bytes) {
    if (address < 0 || address + bytes > memory_bytes) fail("shared memory is overrun");
    if (address % bytes) fail("an access to shared memory is misaligned");
    return memory + address;
}

template <class Visit> void each_word(int64_t address, int bytes, Visit visit) {
    for (int64_t word = address / kBankBytes; word * kBankBytes < address + bytes; ++word) visit(histories[word]);
}

void require_settled(const History &word, int thread) {
    if (word.is_awaited) fail("shared memory is used before the copy into it is waited for");
    if (word.written_in == stretch && word.writer != thread) fail("a barrier is missing after a write");
}

const char *read_by(int thread, int64_t address, int bytes) {
    const char *place = checked(address, bytes);
    each_word(address, bytes, [=](History &word) {
        require_settled(word, thread);
        word.reader = word.read_in == stretch && word.reader != thread ? kSeveral : thread;
        word.read_in = stretch;
    });
    return place;
}

char *written_by(int thread, int64_t address, int bytes) {
    char *place = checked(address, bytes);
    each_word(address, bytes, [=](History &word) {
        require_settled(word, thread);
        if (word.read_in == stretch && word.reader != thread) fail("a barrier is missing after a read");
        word.writer = thread, word.written_in = stretch;
    });
    return place;
}

void mark_awaited(const Copy &copy, bool is_awaited) {
    each_word(copy.address, kRowBytes, [=](History &word) { word.is_awaited = is_awaited; });
}

// Lanes are served 128 bytes' worth at a time. Each such phase takes as many passes as one bank has different words.
void count_passes(const std::array<int64_t, kWarpLanes> &addresses, int bytes) {
    const int words = std::max(bytes / kBankBytes, 1), lanes = kWarpLanes / words;
    int phases = 0, conflicts = 0;
    for (int first = 0; first < kWarpLanes; first += lanes) {
        int64_t found[kBanks], *end = found;
        for (int lane = first; lane < first + lanes; ++lane)
            for (int k = 0; k < words && addresses[lane] >= 0; ++k) *end++ = addresses[lane] / kBankBytes + k;
        if (end == found) continue;
        std::sort(found, end);
        std::array<int, kBanks> of_bank{};
        std::for_each(found, std::unique(found, end), [&](int64_t word) { ++of_bank[word % kBanks]; });
        ++phases;
        conflicts += *std::max_element(of_bank.begin(), of_bank.end()) - 1;
    }
    count("shared phases", phases);
    if (conflicts) count("bank conflicts", conflicts);
}

struct Access {
    int64_t address;  // negative for none
    int bytes;

    static void meet(const WarpOperands &lanes) {
        std::array<int64_t, kWarpLanes> addresses;
        for (int lane = 0; lane < kWarpLanes; ++lane) addresses[lane] = static_cast<Access *>(lanes[lane])->address;
        count_passes(addresses, static_cast<Access *>(lanes[0])->bytes);
    }
};

void count_access(int64_t address, int bytes) {
    Access access{address, bytes};
    if (counts_passes) warp_operation(kAllLanes, Access::meet, &access);
}

using Lanes = std::array<const MatrixInstruction *, kWarpLanes>;

// ldmatrix.m8n8.x4: lanes 8i to 8i + 7 give the rows of matrix i, and each four lanes get one row of it, or column.
void load_matrices(const Lanes &lanes, bool transposed) {
    std::array<int64_t, kWarpLanes> addresses;
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < kWarpLanes; ++lane) {
        addresses[lane] = lanes[lane]->address;
        memcpy(matrices[lane / 8][lane % 8], read_by(kSeveral, addresses[lane], kRowBytes), kRowBytes);
    }
    if (counts_passes) count_passes(addresses, kRowBytes);
    for (int lane = 0; lane < kWarpLanes; ++lane) {
        const int line = lane / 4, first = lane % 4 * 2;
        for (int i = 0; i < 4; ++i) {
            const uint32_t low = transposed ? matrices[i][first][line] : matrices[i][line][first];
            const uint32_t high = transposed ? matrices[i][first + 1][line] : matrices[i][line][first + 1];
            static_cast<uint32_t *>(lanes[lane]->result)[i] = low | high << 16;
        }
    }
}

const std::vector<float> kF16Values = [] {
    std::vector<float> values(1 << 16);
    for (size_t half = 0; half < values.size(); ++half) values[half] = gm::from_f16(uint16_t(half));
    return values;
}();

// mma.m16n8k16 with floating point types. The rows and columns are the manual's formulas, in its terms.
template <bool kBf16> void multiply(const Lanes &lanes) {
    using Row = float __attribute__((vector_size(8 * sizeof(float))));
    const auto element = [](const uint32_t *registers, int i) {
        const auto half = uint16_t(registers[i / 2] >> i % 2 * 16);
        return kBf16 ? gm::from_bf16(half) : kF16Values[half];
    };
    float a[16][16], b[16][8], product[16][8];
    for (int laneid = 0; laneid < kWarpLanes; ++laneid) {
        const int groupID = laneid >> 2, threadID_in_group = laneid % 4;
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) {
            const int row = i < 2 || (4 <= i && i < 6) ? groupID : groupID + 8;
            a[row][threadID_in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = element(lanes[laneid]->a, i);
        }
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i)
            b[threadID_in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0)][groupID] = element(lanes[laneid]->b, i);
    }
    for (int row = 0; row < 16; ++row) {
        Row sum{}, factors;
#pragma GCC unroll 16
        for (int k = 0; k < 16; ++k) sum += a[row][k] * (memcpy(&factors, b[k], sizeof factors), factors);
        memcpy(product[row], &sum, sizeof sum);
    }
    for (int laneid = 0; laneid < kWarpLanes; ++laneid) {
        const int groupID = laneid >> 2, threadID_in_group = laneid % 4;
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i)
            static_cast<float *>(lanes[laneid]->result)[i] +=
                product[i < 2 ? groupID : groupID + 8][threadID_in_group * 2 + (i & 1)];
    }
}

void carry_out_runs(const WarpOperands &operands) {
    const auto &leader = *static_cast<MatrixRun *>(operands[0]);
    for (int i = 0; i < leader.count; ++i) {
        const auto kind = leader.instructions[i].kind;
        Lanes lanes;
        for (int lane = 0; lane < kWarpLanes; ++lane) {
            const auto &run = *static_cast<MatrixRun *>(operands[lane]);
            if (run.count != leader.count || run.instructions[i].kind != kind) fail("the lanes' instructions differ");
            lanes[lane] = &run.instructions[i];
        }
        if (kind == MatrixInstruction::kMultiplyBf16) multiply<true>(lanes);
        else if (kind == MatrixInstruction::kMultiplyF16) multiply<false>(lanes);
        else load_matrices(lanes, kind == MatrixInstruction::kLoadTransposed);
    }
}

}  // namespace

void begin_dynamic_shared_memory(size_t bytes, int threads) {
    memory_bytes = bytes;
    if (!bytes) return;
    ++stretch;
    memset(memory, 0xff, bytes);
    counts_passes = setting("EMULATED_BANKS", "0") != "0";
    for (auto &own : copies)  // of a kernel that failed
        for (const Copy &copy : std::exchange(own, {})) mark_awaited(copy, false);
    copies.resize(threads);
}

void note_barrier() { ++stretch; }

void note_thread_end() {
    if (memory_bytes && !copies[threadIdx.x].empty()) fail("a thread ends before it has waited for its copies");
}

void carry_out(MatrixRun &run) { warp_operation(kAllLanes, carry_out_runs, &run); }

const char *read_shared(int64_t address, int bytes, bool wanted) {
    count_access(wanted ? address : -1, bytes);
    return wanted ? read_by(threadIdx.x, address, bytes) : nullptr;
}

char *write_shared(int64_t address, int bytes) {
    count_access(address, bytes);
    return written_by(threadIdx.x, address, bytes);
}

// A copy may read and land at any time until it is waited for, so it counts as a write at both ends.
void copy_async(int64_t address, const void *source, int source_bytes) {
    if (reinterpret_cast<uintptr_t>(source) % kRowBytes) fail("a copy's source is misaligned");
    write_shared(address, kRowBytes);
    Copy &copy = copies[threadIdx.x].emplace_back(Copy{address, source, source_bytes, {}});
    memcpy(copy.values, source, source_bytes);
    mark_awaited(copy, true);
}

// cp.async.wait_all, which waits for the thread's own copies only.
void wait_for_copies() {
    for (const Copy &copy : copies[threadIdx.x]) {
        if (memcmp(copy.values, copy.source, copy.bytes)) fail("a copy's source changes before it is waited for");
        mark_awaited(copy, false);
        memcpy(written_by(threadIdx.x, copy.address, kRowBytes), copy.values, kRowBytes);
    }
    copies[threadIdx.x].clear();
}

}  // namespace emulator
