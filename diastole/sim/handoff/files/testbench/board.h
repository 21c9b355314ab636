// The Verilated accelerator on a board with a clock, the stated memory and an AXI monitor.
#pragma once
#include <cstring>
#include <stdexcept>

// FuseSoC has Verilator name the model after the top module.
#ifndef MODEL
#define MODEL Vtop
#endif
#define QUOTED(text) #text
#define HEADER_OF(name) QUOTED(name.h)
#include HEADER_OF(MODEL)
#include "memory.h"
#include "monitor.h"

namespace diastole {

class Board {
  public:
    AddressMap map;
    Memory memory{map};
    Monitor monitor{map};
    uint64_t cycles = 0;

    explicit Board(const MemorySettings& settings) : bus_bytes_(settings.bus_bytes) {
        memory.configure(settings);
        monitor.bus_bytes = bus_bytes_;
        top_.s_axi_awvalid = top_.s_axi_wvalid = top_.s_axi_arvalid = 0;
        top_.s_axi_bready = top_.s_axi_rready = 1;
        top_.s_axi_awprot = top_.s_axi_arprot = top_.m_axi_bid = top_.m_axi_rid = 0;
        top_.s_axi_wstrb = 0xf;
        top_.rst = 1;
        tick();
        top_.rst = 0;
    }

    ~Board() { top_.final(); }

    bool interrupt() const { return top_.irq; }

    void tick() {
        settle();
        edge();
    }

    void write(uint32_t offset, uint32_t value) {
        top_.s_axi_awaddr = offset, top_.s_axi_wdata = value;
        top_.s_axi_awvalid = top_.s_axi_wvalid = 1;
        handshake(top_.s_axi_wready);
        top_.s_axi_awvalid = top_.s_axi_wvalid = 0;
        handshake(top_.s_axi_bvalid);
    }

    uint32_t read(uint32_t offset) {
        top_.s_axi_araddr = offset, top_.s_axi_arvalid = 1;
        handshake(top_.s_axi_arready);
        top_.s_axi_arvalid = 0;
        return handshake(top_.s_axi_rvalid);
    }

  private:
    // Runs through the first cycle in which `flag` is high, and gives that cycle's read data.
    uint32_t handshake(const CData& flag) {
        for (int patience = 100; patience; --patience) {
            settle();
            const bool done = flag;
            const uint32_t data = top_.s_axi_rdata;
            edge();
            if (done) return data;
        }
        throw std::runtime_error("the register port does not answer");
    }

    void settle() {
        const Responses& out = memory.out;
        top_.m_axi_arready = out.arready, top_.m_axi_awready = out.awready;
        top_.m_axi_wready = out.wready;
        top_.m_axi_rvalid = out.rvalid, top_.m_axi_rlast = out.rlast, top_.m_axi_rresp = out.rresp;
        std::memcpy(&top_.m_axi_rdata, out.rdata, bus_bytes_);
        top_.m_axi_bvalid = out.bvalid, top_.m_axi_bresp = out.bresp;
        top_.clk = 0;
        top_.eval();
    }

    void edge() {
        if (!top_.rst) {
            Requests in;
            in.ar = {top_.m_axi_arvalid != 0, top_.m_axi_araddr, top_.m_axi_arlen,
                     top_.m_axi_arsize, top_.m_axi_arburst,
                     unsigned(top_.m_axi_arprot << 4 | top_.m_axi_arcache)};
            in.aw = {top_.m_axi_awvalid != 0, top_.m_axi_awaddr, top_.m_axi_awlen,
                     top_.m_axi_awsize, top_.m_axi_awburst,
                     unsigned(top_.m_axi_awprot << 4 | top_.m_axi_awcache)};
            in.wvalid = top_.m_axi_wvalid, in.wlast = top_.m_axi_wlast;
            std::memcpy(in.wstrb, &top_.m_axi_wstrb, (bus_bytes_ + 7) / 8);
            std::memcpy(in.wdata, &top_.m_axi_wdata, bus_bytes_);
            in.rready = top_.m_axi_rready, in.bready = top_.m_axi_bready;
            monitor.tick(in, memory.out, top_.irq);
            memory.tick(in);
        }
        top_.clk = 1;
        top_.eval();
        ++cycles;
    }

    MODEL top_;
    const unsigned bus_bytes_;
};

}  // namespace diastole
