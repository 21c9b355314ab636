// An event-driven simulator of a flat netlist, which counts the toggles of every net.
//
// Each gate has one delay, and swallows a pulse that is shorter, so glitches count as they would in
// silicon before layout. The clock is ideal. simulate.py writes the file that this reads.
#pragma once
#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <vector>

namespace diastole {

using Numbers = std::vector<int32_t>;

class Netlist {
  public:
    std::vector<uint64_t> toggles;  // By net.
    std::vector<uint64_t> pulses;   // By clock: the port's, then each clock gate's.

    explicit Netlist(const char* path) : file_(path, std::ios::binary) {
        const Numbers low = read(), high = read(), delays = read(), first = read(), order = read();
        sinks_ = read();
        nets_.resize(low.size() + 1);
        for (size_t net = 0; net < nets_.size(); ++net) nets_[net].first_sink = first[net];
        for (size_t net = 0; net < low.size(); ++net) {
            nets_[net].table = uint64_t(uint32_t(high[net])) << 32 | uint32_t(low[net]);
            nets_[net].delay = uint8_t(delays[net]);
        }
        enables_ = read(), first_register_ = read(), data_ = read(), stored_ = read();
        inverts_ = read()[0];
        for (srams_.resize(read()[0]); Sram& sram : srams_) {
            sram.words = read()[0];
            for (Numbers* port : {&sram.read, &sram.write, &sram.read_address, &sram.write_address,
                                  &sram.mask, &sram.write_data, &sram.read_data})
                *port = read();
            sram.bits.resize(size_t(sram.words) * sram.write_data.size());
        }
        for (ports_.resize(read()[0]); Numbers& port : ports_) port = read();
        toggles.resize(low.size()), pulses.resize(enables_.size());
        set_without_delay(1, true);
        for (int32_t net : order) set_without_delay(net, nets_[net].table >> nets_[net].inputs & 1);
    }

    // The bits of a port, from or to little-endian bytes.
    void drive(int port, const void* bytes) {
        for (size_t bit = 0; bit < ports_[port].size(); ++bit)
            change(ports_[port][bit], static_cast<const uint8_t*>(bytes)[bit / 8] >> bit % 8 & 1);
    }

    void sample(int port, void* bytes) const {
        uint8_t* out = static_cast<uint8_t*>(bytes);
        for (size_t bit = 0; bit < ports_[port].size(); ++bit)
            out[bit / 8] = (bit % 8 ? out[bit / 8] : 0) | value(ports_[port][bit]) << bit % 8;
    }

    // Every register and SRAM takes the values of the cycle that ends.
    void clock() {
        for (size_t clock = 0; clock < enables_.size(); ++clock) {
            if (!value(enables_[clock])) continue;
            ++pulses[clock];
            for (int32_t n = first_register_[clock]; n < first_register_[clock + 1]; ++n)
                change(stored_[n], value(data_[n]) != inverts_);
        }
        for (Sram& sram : srams_) access(sram);
    }

    void settle() {
        for (; waiting_; ++now_) {
            Numbers& due = wheel_[uint8_t(now_)];
            waiting_ -= due.size();
            for (int32_t net : due) fire(net);
            due.clear();
        }
    }

  private:
    struct Net {
        uint64_t table = 0;  // Of the gate that drives it, by the bits of `inputs`.
        uint32_t first_sink = 0;
        uint8_t inputs = 0, delay = 0, due = 0;
        bool value : 1 = false, pending : 1 = false;
    };
    // With one port, `read` is its enable and both addresses are the same.
    struct Sram {
        int32_t words;
        Numbers read, write, read_address, write_address, mask, write_data, read_data;
        std::vector<bool> bits;
    };

    Numbers read() {
        int32_t count = 0;
        file_.read(reinterpret_cast<char*>(&count), sizeof count);
        Numbers numbers(count);
        file_.read(reinterpret_cast<char*>(numbers.data()), count * sizeof count);
        if (!file_) throw std::runtime_error("the netlist's file is cut short");
        return numbers;
    }

    bool value(int32_t net) const { return nets_[net].value; }

    size_t number(const Numbers& nets) const {
        size_t found = 0;
        for (size_t bit = 0; bit < nets.size(); ++bit) found |= size_t(value(nets[bit])) << bit;
        return found;
    }

    // A sink is a gate's output net times 8, plus the number of its pin.
    void set_without_delay(int32_t net, bool to) {
        if (value(net) == to) return;
        nets_[net].value = to;
        for (uint32_t n = nets_[net].first_sink; n < nets_[net + 1].first_sink; ++n)
            nets_[sinks_[n] >> 3].inputs ^= 1 << (sinks_[n] & 7);
    }

    // A change that is undone before it is due never happens.
    void change(int32_t number, bool to) {
        Net& net = nets_[number];
        if ((net.value != net.pending) == to) return;
        net.pending = !net.pending;
        if (!net.pending) return;
        net.due = uint8_t(now_ + net.delay);
        wheel_[net.due].push_back(number), ++waiting_;
    }

    void fire(int32_t number) {
        Net& net = nets_[number];
        if (!net.pending || net.due != uint8_t(now_)) return;
        net.pending = false, net.value = !net.value, ++toggles[number];
        for (uint32_t n = net.first_sink, end = nets_[number + 1].first_sink; n < end; ++n) {
            Net& gate = nets_[sinks_[n] >> 3];
            gate.inputs ^= 1 << (sinks_[n] & 7);
            change(sinks_[n] >> 3, gate.table >> gate.inputs & 1);
        }
    }

    void access(Sram& sram) {
        const size_t width = sram.write_data.size(), step = width / sram.mask.size();
        const bool one_port = sram.write.size() == 2;
        const bool writes = value(sram.write.front()) && value(sram.write.back());
        const size_t from = number(sram.read_address), to = number(sram.write_address);
        if (value(sram.read[0]) && !(one_port && writes) && from < size_t(sram.words))
            for (size_t bit = 0; bit < width; ++bit)
                change(sram.read_data[bit], sram.bits[from * width + bit]);
        if (writes && to < size_t(sram.words))
            for (size_t bit = 0; bit < width; ++bit)
                if (value(sram.mask[bit / step]))
                    sram.bits[to * width + bit] = value(sram.write_data[bit]);
    }

    std::ifstream file_;
    std::vector<Net> nets_;
    Numbers sinks_, enables_, first_register_, data_, stored_;
    bool inverts_;
    std::vector<Sram> srams_;
    std::vector<Numbers> ports_;
    Numbers wheel_[256];
    size_t now_ = 0, waiting_ = 0;
};

}  // namespace diastole
