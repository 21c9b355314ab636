// The memories that cycle counts are stated for, with optional random stalls on top.
//
// Bursts are served in order. Each is admitted once its memory has room for another. A read's beats
// are due `latency` cycles after that, and a write's response `latency` cycles after its last beat.
// A memory paces its work with a debt: a burst and each of its beats add their cost, every cycle
// pays some off, and the next may go once nothing is owed.
#pragma once
#include <array>
#include <cstring>
#include <deque>

#include "axi.h"

namespace diastole {

struct StatedMemory {
    int64_t latency;
    int64_t beat_cost, cycle_credit;  // A beat takes beat_cost / cycle_credit cycles.
    int64_t burst_cycles;
    int64_t most_bursts;  // Outstanding in each direction, or 0 for any number.
    int64_t shared;       // Whether reads and writes have one debt.
};

struct MemorySettings {
    unsigned bus_bytes;
    std::vector<StatedMemory> memories;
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
        waits_for_arvalid_ = settings.stalls && draw() % 2;
        write_order_ = settings.stalls ? WriteOrder(settings.stall_seed % WRITE_ORDERS) : ANY;
        reset();
    }

    void reset() {
        reads_.clear(), addresses_.clear(), beats_.clear(), writes_.clear();
        ports_.assign(settings_.memories.size(), {});
        unpaid_write_ = nullptr;
        paired_ = landed_ = addresses_ahead_ = 0;
        write_failed_ = false;
        out = {};
    }

    // One rising clock edge: takes the transfers of the cycle that ends and sets `out` for the next.
    void tick(const Requests& in) {
        const bool ar_moved = in.ar.valid && out.arready, aw_moved = in.aw.valid && out.awready;
        const bool w_moved = in.wvalid && out.wready;
        if (ar_moved) reads_.push_back(burst_of(in.ar));
        if (aw_moved) addresses_.push_back(burst_of(in.aw));
        if (w_moved) take_beat(in);
        addresses_ahead_ += int(aw_moved) - int(w_moved && in.wlast);
        const bool room_to_read = admit(reads_, READ), room_to_write = admit(addresses_, WRITE);
        write_beat();
        if (out.rvalid && in.rready) {
            charge(presented_read_, READ, stated(presented_read_).beat_cost);
            if (out.rlast) --ports_[presented_read_][READ].bursts;
            out.rvalid = false;
        }
        if (out.bvalid && in.bready) {
            --ports_[presented_write_][WRITE].bursts;
            out.bvalid = false;
        }
        pay();
        ++cycle_;

        out.arready = !paused(AR) && room_to_read && reads_.size() < most_reads_ &&
                      (!waits_for_arvalid_ || (in.ar.valid && !ar_moved));
        out.awready = !paused(AW) && room_to_write;
        out.wready = !paused(W) && !unpaid_write_ && !(unpaired() && !addresses_.empty());
        follow_write_order(in.aw.valid && !aw_moved, in.wvalid && !w_moved);
        if (!paused(R) && !out.rvalid && is_due(reads_) && serves(reads_.front(), READ))
            present_beat();
        if (!paused(B) && !out.bvalid && is_due(writes_)) present_response();
    }

  private:
    enum Channel { AR, AW, W, R, B, CHANNELS };
    enum Direction { READ, WRITE };
    enum WriteOrder { ANY, ADDRESS_FIRST, DATA_FIRST, AFTER_LAST_BEAT, TOGETHER, WRITE_ORDERS };
    enum Response { OKAY = 0, SLVERR = 2, DECERR = 3 };
    static constexpr uint64_t NOT_ADMITTED = UINT64_MAX;
    struct Burst {
        uint64_t address;
        unsigned beats, memory;
        uint64_t due;
        bool begun;
    };
    struct Beat {
        uint8_t* target;
        uint8_t strobes[MAX_BUS_BYTES / 8], data[MAX_BUS_BYTES];
    };
    struct Write {
        uint64_t due;
        uint64_t beats_so_far;
        unsigned memory;
        bool failed;
    };
    // One direction of one memory.
    struct Port {
        int64_t debt, bursts;
        bool worked;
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

    const StatedMemory& stated(unsigned memory) const { return settings_.memories[memory]; }

    uint64_t due(unsigned memory) {
        return cycle_ + stated(memory).latency + (settings_.stalls ? draw() % 16 : 0);
    }

    template <class Queue>
    bool is_due(const Queue& queue) const {
        return !queue.empty() && queue.front().due <= cycle_;
    }

    Burst burst_of(const AddressChannel& channel) const {
        const Buffer* buffer = map_.find(channel.addr, settings_.bus_bytes);
        return {channel.addr, channel.len + 1, buffer ? buffer->memory : 0, NOT_ADMITTED, false};
    }

    // Only the latest burst can be waiting for room. Says whether another may follow it.
    bool admit(std::deque<Burst>& bursts, Direction direction) {
        if (bursts.empty() || bursts.back().due != NOT_ADMITTED) return true;
        Burst& burst = bursts.back();
        int64_t& count = ports_[burst.memory][direction].bursts;
        if (count && count == stated(burst.memory).most_bursts) return false;
        ++count;
        burst.due = due(burst.memory);
        return true;
    }

    Port& debtor(unsigned memory, Direction direction) {
        return ports_[memory][stated(memory).shared ? READ : direction];
    }

    void charge(unsigned memory, Direction direction, int64_t cost) {
        Port& port = debtor(memory, direction);
        port.debt += cost, port.worked = true;
        if (direction == WRITE) unpaid_write_ = &port;
    }

    void pay() {
        for (unsigned memory = 0; memory < ports_.size(); ++memory)
            for (Port& port : ports_[memory]) {
                port.debt = port.worked || port.debt > 0 ? port.debt - stated(memory).cycle_credit : 0;
                port.worked = false;
            }
        if (unpaid_write_ && unpaid_write_->debt <= 0) unpaid_write_ = nullptr;
    }

    // Whether a beat of `burst` may move in this cycle. The burst's own cost goes first.
    bool serves(Burst& burst, Direction direction) {
        if (debtor(burst.memory, direction).debt > 0) return false;
        const StatedMemory& memory = stated(burst.memory);
        if (burst.begun || !memory.burst_cycles) return true;
        burst.begun = true;
        charge(burst.memory, direction, memory.burst_cycles * memory.cycle_credit);
        return false;
    }

    void present_beat() {
        Burst& burst = reads_.front();
        const Buffer* buffer = map_.find(burst.address, settings_.bus_bytes);
        presented_read_ = burst.memory;
        out.rvalid = true;
        out.rresp = !buffer ? DECERR : buffer->faulty ? SLVERR : OKAY;
        if (out.rresp == OKAY)
            std::memcpy(out.rdata, buffer->data + (burst.address - buffer->base),
                        settings_.bus_bytes);
        burst.address += settings_.bus_bytes;
        out.rlast = --burst.beats == 0;
        if (out.rlast) reads_.pop_front();
    }

    // AXI lets a slave wait for either valid before either ready. The arguments say which wait.
    void follow_write_order(bool address_waits, bool beat_waits) {
        const bool has_address = addresses_ahead_ > 0;
        if (write_order_ == ADDRESS_FIRST) out.wready &= has_address;
        if (write_order_ == DATA_FIRST) out.awready &= beat_waits || unpaired();
        if (write_order_ == AFTER_LAST_BEAT) out.awready &= addresses_ahead_ < 0;
        if (write_order_ == TOGETHER) {
            out.awready &= out.wready && address_waits && beat_waits && !has_address;
            out.wready &= out.awready || has_address;
        }
    }

    void take_beat(const Requests& in) {
        beats_.emplace_back();
        std::memcpy(beats_.back().strobes, in.wstrb, sizeof in.wstrb);
        std::memcpy(beats_.back().data, in.wdata, settings_.bus_bytes);
    }

    bool unpaired() const { return landed_ + beats_.size() > paired_; }

    // AXI lets write data come before its address, so beats wait here for theirs.
    void write_beat() {
        if (!unpaired() || addresses_.empty()) return;
        Burst& burst = addresses_.front();
        if (burst.due == NOT_ADMITTED || !serves(burst, WRITE)) return;
        charge(burst.memory, WRITE, stated(burst.memory).beat_cost);
        const Buffer* buffer = map_.find(burst.address, settings_.bus_bytes);
        Beat& beat = beats_[paired_++ - landed_];
        if (!buffer || buffer->faulty) write_failed_ = true;
        else if (buffer->writable) beat.target = buffer->data + (burst.address - buffer->base);
        burst.address += settings_.bus_bytes;
        if (--burst.beats == 0) {
            writes_.push_back({due(burst.memory), paired_, burst.memory, write_failed_});
            write_failed_ = false;
            addresses_.pop_front();
        }
        if (!writes_land_late_) land(paired_);
    }

    void land(uint64_t beats_so_far) {
        for (; landed_ < beats_so_far; ++landed_, beats_.pop_front()) {
            const Beat& beat = beats_.front();
            for (unsigned byte = 0; beat.target && byte < settings_.bus_bytes; ++byte)
                if (beat.strobes[byte / 8] >> byte % 8 & 1) beat.target[byte] = beat.data[byte];
        }
    }

    void present_response() {
        land(writes_.front().beats_so_far);
        presented_write_ = writes_.front().memory;
        out.bvalid = true;
        out.bresp = writes_.front().failed ? SLVERR : OKAY;
        writes_.pop_front();
    }

    const AddressMap& map_;
    MemorySettings settings_{4, {{1, 1, 1, 0, 0, 0}}, false, 0};
    std::vector<std::array<Port, 2>> ports_{1};
    const Port* unpaid_write_ = nullptr;
    uint64_t cycle_ = 0, random_ = 0;
    std::deque<Burst> reads_, addresses_;
    std::deque<Beat> beats_;
    std::deque<Write> writes_;
    unsigned presented_read_ = 0, presented_write_ = 0;  // The memories that are answering.
    uint64_t paired_ = 0, landed_ = 0;                   // Counts of write beats.
    int64_t addresses_ahead_ = 0;                        // Write addresses taken, less last beats.
    bool write_failed_ = false, writes_land_late_ = false, waits_for_arvalid_ = false;
    size_t most_reads_ = SIZE_MAX;
    WriteOrder write_order_ = ANY;
    Pause pauses_[CHANNELS] = {};
};

}  // namespace diastole
