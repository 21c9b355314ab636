// Checks the accelerator's master port against the AXI4 rules and against its buffers.
#pragma once
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <deque>
#include <string>

#include "axi.h"

namespace diastole {

class Monitor {
  public:
    std::string violation;  // The first one, or empty.
    unsigned bus_bytes = 4;
    unsigned most_beats = 256;
    unsigned attributes = 0b0010;  // What the register of that name holds.

    explicit Monitor(const AddressMap& map) : map_(map) {}

    void reset() {
        bursts_.clear(), beats_.clear();
        outstanding_ = 0;
        ar_waits_ = aw_waits_ = w_waits_ = false;
    }

    // One rising clock edge, with both sides' signals as they were just before it.
    void tick(const Requests& in, const Responses& out, bool irq) {
        if (ar_waits_ && !same(in.ar, held_.ar)) fail("AR changed before ARREADY", held_.ar.addr);
        if (aw_waits_ && !same(in.aw, held_.aw)) fail("AW changed before AWREADY", held_.aw.addr);
        if (w_waits_ && !same_beat(in)) fail("W changed before WREADY", last_write_);
        ar_waits_ = in.ar.valid && !out.arready;
        aw_waits_ = in.aw.valid && !out.awready;
        w_waits_ = in.wvalid && !out.wready;
        if (ar_waits_ || aw_waits_ || w_waits_) held_ = in;

        if (irq && (outstanding_ || !beats_.empty() || in.ar.valid || in.aw.valid || in.wvalid))
            fail("the interrupt came with a burst under way", last_write_);
        if (in.ar.valid && out.arready && !take_burst(in.ar))
            fail("a read is outside the program's buffers", in.ar.addr);
        if (in.aw.valid && out.awready) {
            const Buffer* buffer = take_burst(in.aw);
            if (!buffer || !buffer->writable)
                fail("a write is outside the workspace and the outputs", in.aw.addr);
            bursts_.push_back(in.aw.len + 1);
            last_write_ = in.aw.addr;
        }
        if (in.wvalid && out.wready) beats_.push_back(in.wlast);
        for (; !bursts_.empty() && !beats_.empty(); beats_.pop_front()) {
            const bool last = --bursts_.front() == 0;
            if (beats_.front() != last) fail("WLAST disagrees with AWLEN", last_write_);
            if (last) bursts_.pop_front();
        }
        outstanding_ -= (out.rvalid && in.rready && out.rlast) + (out.bvalid && in.bready);
    }

  private:
    static constexpr unsigned INCR = 1, PAGE_BYTES = 4096;

    static bool same(const AddressChannel& now, const AddressChannel& before) {
        return now.valid && now.addr == before.addr && now.len == before.len &&
               now.size == before.size && now.burst == before.burst &&
               now.attributes == before.attributes;
    }

    bool same_beat(const Requests& now) const {
        return now.wvalid && now.wlast == held_.wlast &&
               std::memcmp(now.wstrb, held_.wstrb, (bus_bytes + 7) / 8) == 0 &&
               std::memcmp(now.wdata, held_.wdata, bus_bytes) == 0;
    }

    const Buffer* take_burst(const AddressChannel& burst) {
        const unsigned size_bytes = (burst.len + 1) * bus_bytes;
        ++outstanding_;
        if (burst.burst != INCR || 1u << burst.size != bus_bytes || burst.addr % bus_bytes)
            fail("a burst is not INCR of whole aligned beats", burst.addr);
        if (burst.len >= most_beats) fail("a burst has more beats than max_burst_beats", burst.addr);
        if (burst.attributes != attributes) fail("AxCACHE or AxPROT is not as set", burst.addr);
        if (burst.addr % PAGE_BYTES + size_bytes > PAGE_BYTES)
            fail("a burst crosses a 4 KiB boundary", burst.addr);
        return map_.find(burst.addr, size_bytes);
    }

    void fail(const char* rule, uint64_t address) {
        if (!violation.empty()) return;
        char where[40];
        std::snprintf(where, sizeof where, " (near address 0x%08" PRIx64 ")", address);
        violation = std::string(rule) + where;
    }

    const AddressMap& map_;
    Requests held_{};
    bool ar_waits_ = false, aw_waits_ = false, w_waits_ = false;
    std::deque<unsigned> bursts_;  // Beats that each write burst still expects.
    std::deque<bool> beats_;       // WLAST of beats that came before their address.
    int64_t outstanding_ = 0;
    uint64_t last_write_ = 0;
};

}  // namespace diastole
