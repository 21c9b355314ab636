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

void diastole_configure(unsigned bus_bytes, unsigned latency, unsigned bandwidth_steps, int stalls,
                        uint64_t stall_seed) {
    map.buffers.clear();
    memory.configure({bus_bytes, latency, bandwidth_steps, stalls != 0, stall_seed});
    monitor.bus_bytes = bus_bytes;
}

void diastole_map(uint32_t base, uint64_t size_bytes, uint8_t* data, int writable, int faulty) {
    map.buffers.push_back({base, size_bytes, data, writable != 0, faulty != 0});
}

const char* diastole_violation() { return monitor.violation.c_str(); }

void diastole_reset() {
    memory.reset();
    monitor.reset();
}

svBit diastole_observe(svBit irq, svBit arvalid, svBit arready, unsigned araddr, unsigned arlen,
                       unsigned arsize, unsigned arburst, svBit awvalid, svBit awready,
                       unsigned awaddr, unsigned awlen, unsigned awsize, unsigned awburst,
                       svBit wvalid, svBit wready, svBit wlast, unsigned long long wstrb,
                       const svBitVecVal* wdata, svBit rvalid, svBit rready, svBit rlast,
                       svBit bvalid, svBit bready) {
    requests.ar = {arvalid != 0, araddr, arlen, arsize, arburst};
    requests.aw = {awvalid != 0, awaddr, awlen, awsize, awburst};
    requests.wvalid = wvalid, requests.wlast = wlast, requests.wstrb = wstrb;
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
