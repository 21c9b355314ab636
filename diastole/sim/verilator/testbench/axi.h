// The accelerator's AXI4 master port as a testbench sees it, and the buffers behind it.
#pragma once
#include <cstdint>
#include <vector>

namespace diastole {

constexpr unsigned MAX_BUS_BYTES = 128;

struct AddressChannel {
    bool valid;
    uint64_t addr;
    unsigned len, size, burst;
    unsigned attributes;  // AxCACHE, with AxPROT above it.
};

// What the accelerator drives.
struct Requests {
    AddressChannel ar, aw;
    bool wvalid, wlast;
    uint8_t wstrb[MAX_BUS_BYTES / 8];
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
    uint64_t base;
    uint64_t size_bytes;
    uint8_t* data;
    bool writable;
    bool faulty;  // Every access to it gets SLVERR.
    unsigned memory;  // Which of the stated memories holds it.
};

struct AddressMap {
    std::vector<Buffer> buffers;

    const Buffer* find(uint64_t address, uint64_t size_bytes) const {
        for (const Buffer& buffer : buffers)
            if (address >= buffer.base && size_bytes <= buffer.size_bytes &&
                address - buffer.base <= buffer.size_bytes - size_bytes)
                return &buffer;
        return nullptr;
    }
};

}  // namespace diastole
