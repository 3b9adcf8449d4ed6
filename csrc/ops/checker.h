// Holds an op's arguments against its program, so that no kernel need check a bound.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "ops/slice.h"

namespace gm {

inline void require(bool holds, const char *what) {
    if (!holds) throw std::invalid_argument(what);
}

// An op's kind as a type: see all.h.
template <int kKind> struct Kind {};

// What a batch and a device must bring for a program to run.
struct Demands {
    std::map<int, int64_t> feed_dims;
    std::map<int, gm_tensor> outputs;
    int rate_columns = 0;
    bool fp16 = false;  // which the device must then have kernels for
};

// What a program and one of its stages give an op.
struct Room {
    int64_t bytes[GM_SPACES];
    const void *constants;
    int max_cases, tile, shares;
};

class Checker {
public:
    // Kernels index within one case, and along one axis, in 32 bits.
    static constexpr int64_t kMaxSize = INT32_MAX, kMaxExtent = 1 << 28;

    Checker(const Room &room, Demands &demands) : demands(demands), room_(room) {}

    // For a tensor whose cases are shared out otherwise than the stage's.
    Checker among(int shares) const {
        require(shares >= 1, "there are no shares");
        Checker other = *this;
        other.room_.shares = shares;
        return other;
    }

    Demands &demands;
    std::vector<gm_tensor> *seen = nullptr;  // if given, collects the tensors that pass

    int step_cases() const { return room_.max_cases; }

    static int64_t product(std::initializer_list<int64_t> factors) {
        int64_t result = 1;
        for (int64_t factor : factors) {
            require(factor >= 1 && factor <= kMaxSize / result, "a size is not positive, or too large");
            result *= factor;
        }
        return result;
    }

    static void windows(const gm_windows &w) {
        for (int value : {w.extent, w.size, w.stride, w.count, w.dilation})
            require(value >= 1 && value <= kMaxExtent, "a window's measure is out of range");
        require(int64_t(w.size) * w.dilation <= kMaxExtent, "a window reaches too far");
        require(w.start >= -kMaxExtent && w.start <= kMaxExtent && int64_t(w.count) * w.stride <= 2 * kMaxExtent,
                "windows reach too far");
    }

    // `size` floating-point values for each case.
    void cases(const gm_tensor &t, int64_t size) const { floats(t, size, true); }
    // `size` floating-point values in all.
    void whole(const gm_tensor &t, int64_t size) const { floats(t, size, false); }
    void like(const gm_tensor &t, const gm_tensor &model) const { floats(t, model.size, model.per_case); }
    void exact(const gm_tensor &t, int64_t size) const { typed(t, size, false, GM_F32); }

    void floats(const gm_tensor &t, int64_t size, bool per_case) const {
        typed(t, size, per_case, t.type == GM_BF16 || t.type == GM_F16 ? t.type : GM_F32);
    }

    void typed(const gm_tensor &t, int64_t size, bool per_case, int type) const {
        require(t.space > GM_ABSENT && t.space < GM_SPACES, "a tensor is missing");
        require(t.type == type, "a tensor has the wrong type");
        require(t.size == product({size}) && t.per_case == int(per_case), "a tensor has the wrong size");
        require(t.space != GM_TILE || (room_.tile > 0 && per_case), "a tile's tensor is used outside a tiled stage");
        const int64_t rows = !per_case ? 1 : t.space == GM_TILE ? room_.tile : divide_up(room_.max_cases, room_.shares);
        const int64_t bytes = rows * size * type_bytes(type);
        require(t.offset >= 0 && t.offset % 256 == 0 && t.offset <= room_.bytes[t.space] - bytes,
                "a tensor lies outside its space");
        demands.fp16 |= type == GM_F16;
        if (seen) seen->push_back(t);
    }

    // Tables hold indices that are checked once, so nothing may overwrite them.
    void written(const gm_tensor &t) const { require(t.space != GM_CONSTANTS, "an op writes to a constant"); }

    const int32_t *table(const gm_tensor &t) const {
        typed(t, t.size, false, GM_I32);
        require(t.space == GM_CONSTANTS, "a table is not a constant");
        return reinterpret_cast<const int32_t *>(static_cast<const char *>(room_.constants) + t.offset);
    }

    // Every thread of a tiled stage would write the same values at once.
    void untiled() const { require(room_.tile == 0, "this op cannot be in a tiled stage"); }

    // The output of an op that works on each case, or on a tensor without cases.
    void result(const gm_tensor &t, int64_t size, bool per_case) const {
        floats(t, size, per_case);
        written(t);
        if (!per_case) untiled();
    }

    // An fp32 output without cases: a sum over them, or state.
    void total(const gm_tensor &t, int64_t size) const {
        exact(t, size);
        written(t);
    }

    void rate(int column) {
        require(column >= 0 && column < kMaxExtent, "no such rate");
        demands.rate_columns = std::max(demands.rate_columns, column + 1);
    }

private:
    Room room_;
};

}  // namespace gm
