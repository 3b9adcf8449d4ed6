// A batch's copy in the GPU's memory, and its turn on the main stream.
#pragma once

#include "cuda/machine.h"
#include "runtime/flight.h"

namespace gm::cuda {

// The feeds that a program reads and the outputs that it writes. A batch's others have not been checked.
struct Ports {
    std::vector<int> feeds;
    std::map<int, gm_tensor> outputs;

    explicit Ports(const std::vector<gm_op> &ops);
};

class DeviceBatch {
public:
    DeviceBatch(const gm_batch &batch, const Ports &ports, Machine &machine, Flight &flight)
        : host_(batch), ports_(ports), machine_(machine), flight_(flight) {}
    ~DeviceBatch();

    // Uploads the batch, waits for its turn, and puts the machine's cursor before its first step.
    // False if it was ahead, and has been taken back.
    bool begin();
    // Passes the turn on, waits for the first `steps` steps, and brings back what they stored.
    void finish(int steps);

private:
    bool upload(bool needed);
    Block copy_state();
    void lay_out(char *base);
    gm_feed lay_out(gm_feed feed, const Block &kept_pixels);
    template <class T> T *place(const T *source, int64_t count);

    const gm_batch &host_;
    const Ports &ports_;
    Machine &machine_;
    Flight &flight_;
    // These are held, so that they are neither evicted nor lent again under the batch.
    std::map<int, Block> kept_pixels_;  // by port
    Block block_, state_copy_;
    std::vector<gm_output> outputs_;
    const void *cursor_ = nullptr;
    char *base_ = nullptr;
    int64_t bytes_ = 0;
    bool has_turn_ = false;
};

}  // namespace gm::cuda
