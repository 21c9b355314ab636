// Runs every exported program through the real driver, and checks its outputs and cycles.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "board.h"
#include "diastole.h"
#include "diastole_programs.h"

namespace {

using Bytes = std::vector<uint8_t>;
using diastole::Board;

const diastole::MemorySettings STATED = {DIASTOLE_BUS_BYTES, DIASTOLE_STATED_MEMORIES, false, 0};
constexpr unsigned BUFFER_MEMORIES[DIASTOLE_BUFFERS] = DIASTOLE_BUFFER_MEMORIES;
constexpr unsigned CYCLES_PER_TICK = 256;

void require(bool holds, const std::string& otherwise) {
    if (!holds) throw std::runtime_error(otherwise);
}

Bytes read_file(const diastole_program& program, const char* name, size_t size_bytes) {
    const std::string path = std::string("programs/") + program.name + "/" + name;
    std::ifstream file(path, std::ios::binary);
    Bytes bytes{std::istreambuf_iterator<char>(file), {}};
    require(file.is_open() && bytes.size() == size_bytes, path + " is missing or the wrong size");
    return bytes;
}

// A processor with a write-back cache: the accelerator sees only what the driver cleans, and the
// checks see only what it invalidates.
class Host {
  public:
    Host(Board& board, const diastole_program& program, uint32_t address) : board_(board) {
        static const char* const files[DIASTOLE_BUFFERS] = {"program.bin", "constants.bin", nullptr,
                                                            "inputs.bin", nullptr};
        job.program = &program;
        board.map.buffers.clear();
        for (int buffer = 0; buffer < DIASTOLE_BUFFERS; ++buffer) {
            const uint32_t size_bytes = program.buffer_bytes[buffer];
            const char* file = files[buffer];
            cache_[buffer] = file ? read_file(program, file, size_bytes) : Bytes(size_bytes, 0xa5);
            memory_[buffer].assign(size_bytes, 0x5a);
            job.buffers[buffer] = {address, size_bytes};
            board.map.buffers.push_back(
                {address, size_bytes, memory_[buffer].data(), !file, false, BUFFER_MEMORIES[buffer]});
            address += (size_bytes / DIASTOLE_ALIGNMENT + 2) * DIASTOLE_ALIGNMENT;
        }
    }

    diastole_job job{};
    const diastole_device device = {
        this,
        [](void* host, uint32_t offset) { return self(host).board_.read(offset); },
        [](void* host, uint32_t offset, uint32_t value) { self(host).board_.write(offset, value); },
        [](void* host, uint32_t address, uint32_t size) { self(host).copy(address, size, true); },
        [](void* host, uint32_t address, uint32_t size) { self(host).copy(address, size, false); },
        [](void* host) { return uint32_t(self(host).board_.cycles / CYCLES_PER_TICK); },
        [](void* host) { self(host).sleep(); },
    };

    // Runs the program within `slowdown` times its predicted cycles, and checks every output.
    void run_and_check(unsigned slowdown) {
        const uint64_t ticks = slowdown * (job.program->cycles + 1000) / CYCLES_PER_TICK;
        const diastole_result result =
            diastole_run(&device, &job, uint32_t(std::min<uint64_t>(ticks, UINT32_MAX)));
        require(board_.monitor.violation.empty(), board_.monitor.violation);
        require(result == DIASTOLE_OK, "the driver returned " + std::to_string(result));
        require(!board_.interrupt(), "the interrupt is still high");
        const Bytes& outputs = cache_[DIASTOLE_BUFFER_OUTPUTS];
        const Bytes expected = read_file(*job.program, "expected.bin", outputs.size());
        for (size_t index = 0; index < job.program->output_count; ++index) {
            const diastole_tensor& tensor = job.program->outputs[index];
            for (uint32_t byte = 0; byte < tensor.size_bytes; ++byte)
                if (outputs[tensor.offset + byte] != expected[tensor.offset + byte])
                    require(false, std::string(job.program->name) + ": output " + tensor.name +
                                       " is wrong at byte " + std::to_string(byte));
        }
    }

  private:
    static Host& self(void* host) { return *static_cast<Host*>(host); }

    void sleep() {
        for (unsigned cycle = 0; cycle < CYCLES_PER_TICK && !board_.interrupt(); ++cycle)
            board_.tick();
    }

    void copy(uint32_t address, uint32_t size_bytes, bool to_memory) {
        for (int buffer = 0; buffer < DIASTOLE_BUFFERS; ++buffer) {
            if (job.buffers[buffer].address != address) continue;
            Bytes &from = (to_memory ? cache_ : memory_)[buffer],
                  &to = (to_memory ? memory_ : cache_)[buffer];
            std::copy_n(from.begin(), std::min<size_t>(size_bytes, from.size()), to.begin());
        }
    }

    Board& board_;
    Bytes cache_[DIASTOLE_BUFFERS], memory_[DIASTOLE_BUFFERS];
};

void check_refusals_and_abort(Board& board, const diastole_program& program) {
    Host host(board, program, 0x1000);
    diastole_program foreign = program;
    foreign.hardware_id ^= 1;
    diastole_job job = host.job;
    job.program = &foreign;
    require(diastole_start(&host.device, &job) == DIASTOLE_WRONG_HARDWARE,
            "the driver started a program for other hardware");
    job = host.job;
    job.buffers[DIASTOLE_BUFFER_OUTPUTS].address += 64;
    require(diastole_start(&host.device, &job) == DIASTOLE_BAD_BUFFER,
            "the driver took a misaligned buffer");
    job.buffers[DIASTOLE_BUFFER_OUTPUTS].address = job.buffers[DIASTOLE_BUFFER_PROGRAM].address;
    require(diastole_start(&host.device, &job) == DIASTOLE_BAD_BUFFER,
            "the driver took outputs on top of the program");
    require(diastole_run(&host.device, &host.job, 0) == DIASTOLE_TIMEOUT,
            "a run with no time did not time out");
    std::printf("driver: refuses other hardware and bad buffers, and aborts on a timeout\n");
}

void check_exact(Board& board, const diastole_program& program) {
    board.memory.configure(STATED);
    Host host(board, program, 0x80003000);
    const std::clock_t began = std::clock();
    host.run_and_check(2);
    const double seconds = double(std::clock() - began) / CLOCKS_PER_SEC;
    const uint64_t cycles = diastole_cycles(&host.device);
    require(cycles == program.cycles, std::string(program.name) + " took " +
                                          std::to_string(cycles) + " cycles, not " +
                                          std::to_string(program.cycles));
    std::printf("%s: outputs exact, %" PRIu64 " cycles as predicted (%.3f s)\n", program.name,
                cycles, seconds);
}

void check_stalled(Board& board, const diastole_program& program, uint64_t seed) {
    diastole::MemorySettings settings = STATED;
    settings.stalls = true, settings.stall_seed = seed;
    board.memory.configure(settings);
    Host(board, program, 0x0007f000).run_and_check(DIASTOLE_STALLED_SLOWDOWN);
    std::printf("%s: outputs exact under random stalls\n", program.name);
}

}  // namespace

int main() {
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    Verilated::randReset(2);  // Whatever has no initial value powers up as garbage.
    Verilated::randSeed(1);
    try {
        Board board(STATED);
        board.monitor.most_beats = DIASTOLE_MAX_BURST_BEATS;
        check_refusals_and_abort(board, *diastole_programs[0]);
        for (const diastole_program* program : diastole_programs) check_exact(board, *program);
        for (const diastole_program* program : diastole_programs)
            check_stalled(board, *program, board.cycles);
    } catch (const std::runtime_error& error) {
        std::printf("FAIL: %s\n", error.what());
        return 1;
    }
    std::printf("PASS\n");
}
