// The accelerator's AXI4 master port as a testbench sees it, and the buffers behind it.
#pragma once
#include <cstdint>
#include <vector>

namespace diastole {

constexpr unsigned MAX_BUS_BYTES = 64;

struct AddressChannel {
    bool valid;
    uint32_t addr;
    unsigned len, size, burst;
};

// What the accelerator drives.
struct Requests {
    AddressChannel ar, aw;
    bool wvalid, wlast;
    uint64_t wstrb;
    uint8_t wdata[MAX_BUS_BYTES];
    bool rready, bready;
};

// What the memory drives.
struct Responses {
    bool arready, awready, wready;
    bool rvalid, rlast;
    unsigned rresp;
    uint8_t rdata[MAX_BUS_BYTES];
    bool bvalid;
    unsigned bresp;
};

// Memory that the host has given to the accelerator, in whole bus beats.
struct Buffer {
    uint32_t base;
    uint64_t size_bytes;
    uint8_t* data;
    bool writable;
    bool faulty;  // Every access to it gets SLVERR.
};

struct AddressMap {
    std::vector<Buffer> buffers;

    const Buffer* find(uint32_t address, uint64_t size_bytes) const {
        for (const Buffer& buffer : buffers)
            if (address >= buffer.base && address - buffer.base + size_bytes <= buffer.size_bytes)
                return &buffer;
        return nullptr;
    }
};

}  // namespace diastole
