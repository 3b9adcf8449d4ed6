// The exchanges that a step has begun, over MPI.
#pragma once

#include <map>

#include "cpu/divided_sum.h"
#include "cpu/kernel.h"
#include "runtime/ranks.h"

namespace gm::cpu {

class Exchanges {
public:
    explicit Exchanges(const Ranks &ranks) : ranks_(ranks) {}

    KernelPtr make_kernel(const gm_op &op) {
        const gm_exchange a = op.args.exchange;
        if (op.kind == GM_OP_REDUCE && DividedSum::suits(a.x.size, a.x_shares))
            return simple_kernel("MPI", [this, a, sum = std::make_shared<DividedSum>(ranks_, a)](const Work &work) {
                sum->start(work(a.x).as<float>());
                sums_[a.ticket] = sum;
            });
        if (op.kind == GM_OP_REDUCE) return simple_kernel("MPI", [this, a](const Work &work) { reduce(a, work); });
        if (op.kind == GM_OP_MOVE) return simple_kernel("MPI", [this, a](const Work &work) { move(a, work); });
        return simple_kernel("MPI", [this, a](const Work &) { await(a.ticket); });
    }

    // Called between stages, so that data moves while the step goes on.
    void nudge() {
        for (auto entry = open_.begin(); entry != open_.end();)
            entry = ranks_.is_done(entry->second) ? open_.erase(entry) : std::next(entry);
        for (auto entry = sums_.begin(); entry != sums_.end();)
            entry = entry->second->advance() ? sums_.erase(entry) : std::next(entry);
    }

private:
    void reduce(const gm_exchange &a, const Work &work) {
        open_.emplace(a.ticket, ranks_.start_sum(work(a.x).as<float>(), a.x.size, a.senders));
    }

    void move(const gm_exchange &a, const Work &work) {
        char *x = work(a.x).as<char>(), *y = work(a.y).as<char>();
        for (const Parcel &p : ranks_.parcels(a, work.cases)) {
            if (p.from == p.to) memcpy(y + p.y_offset, x + p.x_offset, p.bytes);
            else if (p.from == ranks_.rank())
                open_.emplace(a.ticket, ranks_.start_send(x + p.x_offset, p.bytes, p.to, a.ticket));
            else open_.emplace(a.ticket, ranks_.start_receive(y + p.y_offset, p.bytes, p.from, a.ticket));
        }
    }

    // The other sums go on meanwhile, since another rank may be waiting for this one's part of them.
    void await(int ticket) {
        wait_until([&] {
            nudge();
            return !open_.count(ticket) && !sums_.count(ticket);
        });
    }

    const Ranks &ranks_;
    std::multimap<int, Ranks::Request> open_;  // by ticket
    std::map<int, std::shared_ptr<DividedSum>> sums_;
};

}  // namespace gm::cpu
