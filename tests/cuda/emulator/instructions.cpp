// Dynamic shared memory, cp.async, ldmatrix and mma.sync, as NVIDIA's PTX manual describes them.
//
// With $EMULATED_BANKS set, the lanes of a warp meet at every access to that memory, and its passes are counted.
#include "instructions.h"

#include <algorithm>
#include <cstring>

#include "grid.h"
#include "ops/slice.h"

namespace emulator {
namespace {

constexpr unsigned kAllLanes = 0xffffffff;
constexpr int kBanks = 32, kBankBytes = 4, kRowBytes = 16;

struct Copy {
    char *target;
    const void *source;
    int bytes;
};

alignas(kRowBytes) char memory[256 << 10];
int64_t memory_bytes;
bool counts_passes;
std::vector<std::vector<Copy>> copies;  // that each thread has under way

char *checked(int64_t address, int bytes) {
    if (address < 0 || address + bytes > memory_bytes || address % bytes) fail("shared memory is overrun");
    return memory + address;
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

using Lanes = std::array<const MatrixInstruction *, kWarpLanes>;

// ldmatrix.m8n8.x4: lanes 8i to 8i + 7 give the rows of matrix i, and each four lanes get one row of it, or column.
void load_matrices(const Lanes &lanes, bool transposed) {
    std::array<int64_t, kWarpLanes> addresses;
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < kWarpLanes; ++lane) {
        addresses[lane] = lanes[lane]->address;
        memcpy(matrices[lane / 8][lane % 8], checked(addresses[lane], kRowBytes), kRowBytes);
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
    memset(memory, 0xff, bytes);
    counts_passes = setting("EMULATED_BANKS", "0") != "0";
    copies.resize(threads);
    for (auto &own : copies) own.clear();
}

void carry_out(MatrixRun &run) { warp_operation(kAllLanes, carry_out_runs, &run); }

char *access_shared(int64_t address, int bytes, bool wanted) {
    Access access{wanted ? address : -1, bytes};
    if (counts_passes) warp_operation(kAllLanes, Access::meet, &access);
    return wanted ? checked(address, bytes) : nullptr;
}

// A copy may land at any time until it is waited for. So what was there is lost at once, and it lands at the last.
void copy_async(int64_t address, const void *source, int source_bytes) {
    if (reinterpret_cast<uintptr_t>(source) % kRowBytes) fail("a copy's source is misaligned");
    char *target = access_shared(address, kRowBytes, true);
    memset(target, 0xff, kRowBytes);
    copies[threadIdx.x].push_back({target, source, source_bytes});
}

void wait_for_copies() {
    for (const Copy &copy : copies[threadIdx.x]) {
        memset(copy.target, 0, kRowBytes);
        memcpy(copy.target, copy.source, copy.bytes);
    }
    copies[threadIdx.x].clear();
}

}  // namespace emulator
