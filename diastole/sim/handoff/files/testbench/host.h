// A processor with a write-back cache, which runs one exported program through the driver.
#pragma once
#include <algorithm>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "board.h"
#include "diastole.h"
#include "diastole_programs.h"

namespace diastole {

using Bytes = std::vector<uint8_t>;

inline const MemorySettings STATED = {DIASTOLE_BUS_BYTES, DIASTOLE_STATED_MEMORIES, false, 0};

inline void require(bool holds, const std::string& otherwise) {
    if (!holds) throw std::runtime_error(otherwise);
}

// The accelerator sees only what the driver cleans, and the checks see only what it invalidates.
class Host {
  public:
    diastole_job job{};
    diastole_device device = {
        this,
        [](void* host, uint32_t offset) { return self(host).board_.read(offset); },
        [](void* host, uint32_t offset, uint32_t value) { self(host).write(offset, value); },
        [](void* host, diastole_address at, uint32_t size) { self(host).clean(at, size); },
        [](void* host, diastole_address at, uint32_t size) { self(host).invalidate(at, size); },
        [](void* host) { return uint32_t(self(host).board_.cycles / CYCLES_PER_TICK); },
        [](void* host) { self(host).sleep(); },
        &record_,
    };
    uint64_t end;         // The first address behind its buffers.
    unsigned starts = 0;  // Start commands so far: one for each run and for each set-up.
    void (*on_start)() = [] {};

    Host(Board& board, const diastole_program& program, uint64_t address) : board_(board) {
        job.program = &program;
        for (int buffer = 0; buffer < DIASTOLE_BUFFERS; ++buffer) {
            const uint32_t size_bytes = program.buffer_bytes[buffer];
            cache_[buffer].assign(size_bytes, 0xa5);
            memory_[buffer].assign(size_bytes, 0x5a);
            dirty_[buffer] = true;
            job.buffers[buffer] = {address, size_bytes};
            address += (size_bytes / DIASTOLE_ALIGNMENT + 2) * DIASTOLE_ALIGNMENT;
        }
        end = address;
        load("program.bin", DIASTOLE_BUFFER_PROGRAM, 0);
        if (program.setup_offset) load("setup.bin", DIASTOLE_BUFFER_PROGRAM, program.setup_offset);
        load("constants.bin", DIASTOLE_BUFFER_CONSTANTS, 0);
        inputs_ = read_file("inputs.bin"), expected_ = read_file("expected.bin");
        require(runs() && inputs_.size() == runs() * cache_[DIASTOLE_BUFFER_INPUTS].size(),
                std::string(program.name) + ": the test vector has the wrong size");
        attach();
    }

    size_t runs() const { return expected_.size() / cache_[DIASTOLE_BUFFER_OUTPUTS].size(); }

    // Makes its buffers the only ones that the accelerator may touch.
    void attach() {
        static const unsigned holders[DIASTOLE_BUFFERS] = DIASTOLE_BUFFER_MEMORIES;
        board_.map.buffers.clear();
        for (int buffer = 0; buffer < DIASTOLE_BUFFERS; ++buffer) {
            const bool written =
                buffer == DIASTOLE_BUFFER_WORKSPACE || buffer == DIASTOLE_BUFFER_OUTPUTS;
            board_.map.buffers.push_back({job.buffers[buffer].address, memory_[buffer].size(),
                                          memory_[buffer].data(), written, false, holders[buffer]});
        }
    }

    // Does one run of the test vector within `slowdown` times its cycles, and checks every output.
    void run_and_check(size_t run, unsigned slowdown) {
        Bytes &inputs = cache_[DIASTOLE_BUFFER_INPUTS], &outputs = cache_[DIASTOLE_BUFFER_OUTPUTS];
        std::copy_n(inputs_.begin() + run * inputs.size(), inputs.size(), inputs.begin());
        dirty_[DIASTOLE_BUFFER_INPUTS] = true;
        const uint64_t cycles = job.program->cycles + job.program->setup_cycles + 1000;
        const uint64_t ticks = slowdown * cycles / CYCLES_PER_TICK;
        const diastole_result result =
            diastole_run(&device, &job, uint32_t(std::min<uint64_t>(ticks, UINT32_MAX)));
        require(board_.monitor.violation.empty(), board_.monitor.violation);
        require(result == DIASTOLE_OK, "the driver returned " + std::to_string(result));
        require(!board_.interrupt(), "the interrupt is still high");
        const uint8_t* expected = &expected_[run * outputs.size()];
        for (size_t index = 0; index < job.program->output_count; ++index) {
            const diastole_tensor& tensor = job.program->outputs[index];
            for (uint32_t byte = 0; byte < tensor.size_bytes; ++byte)
                if (outputs[tensor.offset + byte] != expected[tensor.offset + byte])
                    require(false, std::string(job.program->name) + ": output " + tensor.name +
                                       " is wrong at byte " + std::to_string(byte));
        }
    }

  private:
    static constexpr unsigned CYCLES_PER_TICK = 256;

    static Host& self(void* host) { return *static_cast<Host*>(host); }

    Bytes read_file(const char* name) const {
        const std::string path = std::string("programs/") + job.program->name + "/" + name;
        std::ifstream file(path, std::ios::binary);
        require(file.is_open(), path + " is missing");
        return {std::istreambuf_iterator<char>(file), {}};
    }

    void load(const char* name, int buffer, size_t offset) {
        const Bytes bytes = read_file(name);
        require(offset + bytes.size() <= cache_[buffer].size(), std::string(name) + " is too long");
        std::copy(bytes.begin(), bytes.end(), cache_[buffer].begin() + offset);
    }

    void write(uint32_t offset, uint32_t value) {
        if (offset == DIASTOLE_REG_CONTROL && value == DIASTOLE_CONTROL_START) ++starts, on_start();
        board_.write(offset, value);
    }

    void sleep() {
        for (unsigned cycle = 0; cycle < CYCLES_PER_TICK && !board_.interrupt(); ++cycle)
            board_.tick();
    }

    void clean(uint64_t address, size_t size_bytes) {
        for (int buffer = 0; buffer < DIASTOLE_BUFFERS; ++buffer) {
            if (job.buffers[buffer].address != address || !dirty_[buffer]) continue;
            copy(cache_[buffer], memory_[buffer], size_bytes);
            dirty_[buffer] = false;
        }
    }

    void invalidate(uint64_t address, size_t size_bytes) {
        for (int buffer = 0; buffer < DIASTOLE_BUFFERS; ++buffer)
            if (job.buffers[buffer].address == address)
                copy(memory_[buffer], cache_[buffer], size_bytes);
    }

    static void copy(const Bytes& from, Bytes& to, size_t size_bytes) {
        std::copy_n(from.begin(), std::min(size_bytes, from.size()), to.begin());
    }

    Board& board_;
    diastole_record record_{};
    Bytes cache_[DIASTOLE_BUFFERS], memory_[DIASTOLE_BUFFERS], inputs_, expected_;
    bool dirty_[DIASTOLE_BUFFERS];
};

}  // namespace diastole
