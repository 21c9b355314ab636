// Joins the memory and the monitor to testbench.sv (through DPI) and to bench.py (through ctypes).
#include <signal.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "memory.h"
#include "monitor.h"
#include "svdpi.h"

namespace {

diastole::AddressMap map;
diastole::Memory memory(map);
diastole::Monitor monitor(map);
diastole::Requests requests;

}  // namespace

extern "C" {

// The harness holds the other end of standard input, so this ends however the harness does.
void diastole_follow_parent() {
    signal(SIGINT, SIG_DFL);
    std::thread([] {
        char byte;
        ssize_t got;
        do got = read(STDIN_FILENO, &byte, 1);
        while (got > 0 || (got < 0 && errno == EINTR));
        _exit(1);
    }).detach();
}

// `memories` holds the fields of `memory_count` of diastole::StatedMemory, one after another.
void diastole_configure(unsigned bus_bytes, unsigned most_beats, unsigned attributes,
                        const int64_t* memories, unsigned memory_count, int stalls,
                        uint64_t stall_seed) {
    diastole::MemorySettings settings{bus_bytes, {}, stalls != 0, stall_seed};
    settings.memories.resize(memory_count);
    std::memcpy(settings.memories.data(), memories, memory_count * sizeof(diastole::StatedMemory));
    map.buffers.clear();
    memory.configure(settings);
    monitor.bus_bytes = bus_bytes, monitor.most_beats = most_beats, monitor.attributes = attributes;
}

void diastole_map(uint64_t base, uint64_t size_bytes, uint8_t* data, int writable, int faulty,
                  unsigned holder) {
    map.buffers.push_back({base, size_bytes, data, writable != 0, faulty != 0, holder});
}

const char* diastole_violation() { return monitor.violation.c_str(); }

void diastole_reset() {
    memory.reset();
    monitor.reset();
}

svBit diastole_observe(svBit irq, svBit arvalid, svBit arready, unsigned long long araddr,
                       unsigned arlen, unsigned arsize, unsigned arburst, unsigned arattributes,
                       svBit awvalid, svBit awready, unsigned long long awaddr, unsigned awlen,
                       unsigned awsize, unsigned awburst, unsigned awattributes, svBit wvalid,
                       svBit wready, svBit wlast, const svBitVecVal* wstrb,
                       const svBitVecVal* wdata, svBit rvalid, svBit rready, svBit rlast,
                       svBit bvalid, svBit bready) {
    requests.ar = {arvalid != 0, araddr, arlen, arsize, arburst, arattributes};
    requests.aw = {awvalid != 0, awaddr, awlen, awsize, awburst, awattributes};
    requests.wvalid = wvalid, requests.wlast = wlast;
    std::memcpy(requests.wstrb, wstrb, sizeof requests.wstrb);
    if (wvalid) std::memcpy(requests.wdata, wdata, monitor.bus_bytes);
    requests.rready = rready, requests.bready = bready;
    diastole::Responses seen;
    seen.arready = arready, seen.awready = awready, seen.wready = wready;
    seen.rvalid = rvalid, seen.rlast = rlast, seen.bvalid = bvalid;
    monitor.tick(requests, seen, irq);
    return !monitor.violation.empty();
}

// Answers the requests that diastole_observe has just seen.
void diastole_respond(svBit* arready, svBit* awready, svBit* wready, svBit* rvalid, svBit* rlast,
                      unsigned* rresp, svBitVecVal* rdata, svBit* bvalid, unsigned* bresp) {
    memory.tick(requests);
    const diastole::Responses& out = memory.out;
    *arready = out.arready, *awready = out.awready, *wready = out.wready;
    *rvalid = out.rvalid, *rlast = out.rlast, *rresp = out.rresp;
    std::memcpy(rdata, out.rdata, monitor.bus_bytes);
    *bvalid = out.bvalid, *bresp = out.bresp;
}

}  // extern "C"
