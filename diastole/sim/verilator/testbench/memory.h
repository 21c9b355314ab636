// The memory that cycle counts are stated for, with optional random stalls on top.
//
// A read burst's beats are due `latency` cycles after its address, and a write's response `latency`
// cycles after its last beat. Each direction paces beats with a debt: a beat adds its size, every
// cycle pays off the bandwidth, and the next beat may move once nothing is owed.
#pragma once
#include <cstring>
#include <deque>

#include "axi.h"

namespace diastole {

constexpr int64_t BANDWIDTH_STEPS = 1024;

struct MemorySettings {
    unsigned bus_bytes;
    unsigned latency;
    int64_t bandwidth_steps;  // Bytes per cycle, times BANDWIDTH_STEPS.
    bool stalls;
    uint64_t stall_seed;
};

class Memory {
  public:
    Responses out{};

    explicit Memory(const AddressMap& map) : map_(map) {}

    void configure(const MemorySettings& settings) {
        settings_ = settings;
        random_ = settings.stall_seed;
        // Each seed is another kind of slave, as well as other pauses.
        for (Pause& pause : pauses_) pause = {0, 2u << 2 * (draw() % 3)};
        writes_land_late_ = settings.stalls && draw() % 2;
        most_reads_ = settings.stalls && draw() % 2 ? 8 : SIZE_MAX;
        write_order_ = settings.stalls ? WriteOrder(draw() % 3) : ANY;
        reset();
    }

    void reset() {
        reads_.clear(), addresses_.clear(), beats_.clear(), writes_.clear();
        read_debt_ = write_debt_ = 0;
        paired_ = landed_ = 0;
        write_failed_ = false;
        out = {};
    }

    // One rising clock edge: takes the transfers of the cycle that ends and sets `out` for the next.
    void tick(const Requests& in) {
        const bool read_moved = out.rvalid && in.rready, write_moved = in.wvalid && out.wready;
        if (in.ar.valid && out.arready) reads_.push_back({in.ar.addr, in.ar.len + 1, due()});
        if (in.aw.valid && out.awready) addresses_.push_back({in.aw.addr, in.aw.len + 1, 0});
        if (write_moved) {
            beats_.push_back({nullptr, in.wstrb, {}});
            std::memcpy(beats_.back().data, in.wdata, settings_.bus_bytes);
        }
        pair_beats_with_addresses();
        if (read_moved) out.rvalid = false;
        if (out.bvalid && in.bready) out.bvalid = false;
        pay(read_debt_, read_moved);
        pay(write_debt_, write_moved);
        ++cycle_;

        out.arready = !paused(AR) && reads_.size() < most_reads_;
        out.awready = !paused(AW) && (write_order_ != DATA_FIRST || in.wvalid || unpaired());
        out.wready = !paused(W) && write_debt_ <= 0 &&
                     (write_order_ != ADDRESS_FIRST || !addresses_.empty());
        if (!paused(R) && !out.rvalid && read_debt_ <= 0 && is_due(reads_)) present_beat();
        if (!paused(B) && !out.bvalid && is_due(writes_)) present_response();
    }

  private:
    enum Channel { AR, AW, W, R, B, CHANNELS };
    enum WriteOrder { ANY, ADDRESS_FIRST, DATA_FIRST };
    enum Response { OKAY = 0, SLVERR = 2, DECERR = 3 };
    struct Burst {
        uint32_t address;
        unsigned beats;
        uint64_t due;
    };
    struct Beat {
        uint8_t* target;
        uint64_t strobes;
        uint8_t data[MAX_BUS_BYTES];
    };
    struct Write {
        uint64_t due;
        uint64_t beats_so_far;
        bool failed;
    };
    struct Pause {
        unsigned left, rarity;
    };

    uint64_t draw() {
        random_ = random_ * 6364136223846793005ull + 1442695040888963407ull;
        return random_ >> 33;
    }

    bool paused(Channel channel) {
        if (!settings_.stalls) return false;
        Pause& pause = pauses_[channel];
        if (pause.left) return --pause.left, true;
        if (draw() % pause.rarity == 0) pause.left = 1 + draw() % (draw() % 32 ? 3 : 100);
        return false;
    }

    uint64_t due() { return cycle_ + settings_.latency + (settings_.stalls ? draw() % 16 : 0); }

    template <class Queue>
    bool is_due(const Queue& queue) const {
        return !queue.empty() && queue.front().due <= cycle_;
    }

    void pay(int64_t& debt, bool moved) const {
        if (moved) debt += settings_.bus_bytes * BANDWIDTH_STEPS;
        debt = moved || debt > 0 ? debt - settings_.bandwidth_steps : 0;
    }

    void present_beat() {
        Burst& burst = reads_.front();
        const Buffer* buffer = map_.find(burst.address, settings_.bus_bytes);
        out.rvalid = true;
        out.rresp = !buffer ? DECERR : buffer->faulty ? SLVERR : OKAY;
        if (out.rresp == OKAY)
            std::memcpy(out.rdata, buffer->data + (burst.address - buffer->base),
                        settings_.bus_bytes);
        burst.address += settings_.bus_bytes;
        out.rlast = --burst.beats == 0;
        if (out.rlast) reads_.pop_front();
    }

    bool unpaired() const { return landed_ + beats_.size() > paired_; }

    // AXI lets write data come before its address, so beats wait here for theirs.
    void pair_beats_with_addresses() {
        while (unpaired() && !addresses_.empty()) {
            Burst& burst = addresses_.front();
            const Buffer* buffer = map_.find(burst.address, settings_.bus_bytes);
            Beat& beat = beats_[paired_++ - landed_];
            if (!buffer || buffer->faulty) write_failed_ = true;
            else if (buffer->writable) beat.target = buffer->data + (burst.address - buffer->base);
            burst.address += settings_.bus_bytes;
            if (--burst.beats == 0) {
                writes_.push_back({due(), paired_, write_failed_});
                write_failed_ = false;
                addresses_.pop_front();
            }
        }
        if (!writes_land_late_) land(paired_);
    }

    void land(uint64_t beats_so_far) {
        for (; landed_ < beats_so_far; ++landed_, beats_.pop_front()) {
            const Beat& beat = beats_.front();
            for (unsigned byte = 0; beat.target && byte < settings_.bus_bytes; ++byte)
                if (beat.strobes >> byte & 1) beat.target[byte] = beat.data[byte];
        }
    }

    void present_response() {
        land(writes_.front().beats_so_far);
        out.bvalid = true;
        out.bresp = writes_.front().failed ? SLVERR : OKAY;
        writes_.pop_front();
    }

    const AddressMap& map_;
    MemorySettings settings_{4, 1, 4 * BANDWIDTH_STEPS, false, 0};
    uint64_t cycle_ = 0, random_ = 0;
    std::deque<Burst> reads_, addresses_;
    std::deque<Beat> beats_;
    std::deque<Write> writes_;
    uint64_t paired_ = 0, landed_ = 0;  // Counts of write beats.
    int64_t read_debt_ = 0, write_debt_ = 0;
    bool write_failed_ = false, writes_land_late_ = false;
    size_t most_reads_ = SIZE_MAX;
    WriteOrder write_order_ = ANY;
    Pause pauses_[CHANNELS] = {};
};

}  // namespace diastole
