// NCCL is loaded when ranks first need it, so a single GPU does without its 200 MB.
#include "cuda/nccl.h"

#include "runtime/loaded.h"

namespace gm::cuda {
namespace {

// As in nccl.h, throughout NCCL 2.
constexpr int kUint8 = 1, kFloat32 = 7, kSum = 0;
struct UniqueId {
    int32_t words[32];
};

struct Functions {
    const char *(*error_string)(int);
    int (*get_unique_id)(UniqueId *);
    int (*init_rank)(void **, int, UniqueId, int);
    int (*abort)(void *);
    int (*all_reduce)(const void *, void *, size_t, int, int, void *, cudaStream_t);
    int (*send)(const void *, size_t, int, int, void *, cudaStream_t);
    int (*receive)(void *, size_t, int, int, void *, cudaStream_t);
    int (*group_start)();
    int (*group_end)();

    Functions() {
        const LoadedLibrary library("libnccl.so.2", "several GPUs need NCCL: run `pip install nvidia-nccl-cu13`");
        library.find(error_string, "ncclGetErrorString");
        library.find(get_unique_id, "ncclGetUniqueId");
        library.find(init_rank, "ncclCommInitRank");
        library.find(abort, "ncclCommAbort");
        library.find(all_reduce, "ncclAllReduce");
        library.find(send, "ncclSend");
        library.find(receive, "ncclRecv");
        library.find(group_start, "ncclGroupStart");
        library.find(group_end, "ncclGroupEnd");
    }
};

const Functions &nccl() {
    static const Functions functions;
    return functions;
}

void check_nccl(int status, const char *doing) {
    if (!status) return;
    throw std::runtime_error(std::string("NCCL failed while ") + doing + ": " + nccl().error_string(status) +
                             "; NCCL_DEBUG=WARN says more. Each rank needs a GPU of its own");
}

// Aborted rather than destroyed, which would wait for ranks that may be gone.
std::shared_ptr<void> connect(const Ranks &ranks, int group) {
    const int place = ranks.groups()[group].place_of(ranks.rank()), size = int(ranks.groups()[group].members.size());
    if (place < 0 || size == 1) return nullptr;
    UniqueId id{};
    if (place == 0) check_nccl(nccl().get_unique_id(&id), "starting");
    ranks.wait(ranks.start_sum(id.words, std::size(id.words), group));  // the others add zeros
    void *communicator;
    check_nccl(nccl().init_rank(&communicator, size, id, place), "connecting the GPUs");
    return {communicator, nccl().abort};
}

}  // namespace

Nccl::Nccl(const Ranks &ranks) : ranks_(ranks) {
    for (size_t group = 0; group < ranks.groups().size(); ++group) communicators_.push_back(connect(ranks, int(group)));
}

void Nccl::sum(float *values, int64_t count, int group, cudaStream_t stream) const {
    check_nccl(nccl().all_reduce(values, values, count, kFloat32, kSum, communicators_[group].get(), stream),
               "summing");
}

void Nccl::exchange(const char *x, char *y, const std::vector<Parcel> &parcels, cudaStream_t stream) const {
    void *all = communicators_[0].get();
    check_nccl(nccl().group_start(), "sending");
    for (const Parcel &p : parcels) {
        if (p.from == ranks_.rank())
            check_nccl(nccl().send(x + p.x_offset, p.bytes, kUint8, p.to, all, stream), "sending");
        else check_nccl(nccl().receive(y + p.y_offset, p.bytes, kUint8, p.from, all, stream), "receiving");
    }
    check_nccl(nccl().group_end(), "sending");
}

}  // namespace gm::cuda
