// Runs every exported program through the real driver, and checks its outputs and cycles.
#include <cinttypes>
#include <cstdio>
#include <ctime>

#include "host.h"

namespace {

using diastole::Board;
using diastole::Host;
using diastole::require;
using diastole::STATED;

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
#if DIASTOLE_ADDRESS_BITS < 64
    job = host.job;
    job.buffers[DIASTOLE_BUFFER_OUTPUTS].address += uint64_t(1) << DIASTOLE_ADDRESS_BITS;
    require(diastole_start(&host.device, &job) == DIASTOLE_BAD_BUFFER,
            "the driver took a buffer beyond the bus's addresses");
#endif
    require(diastole_run(&host.device, &host.job, 0) == DIASTOLE_TIMEOUT,
            "a run with no time did not time out");
    std::printf("driver: refuses other hardware and bad buffers, and aborts on a timeout\n");
}

void check_exact(Board& board, const diastole_program& program) {
    board.memory.configure(STATED);
    Host host(board, program, (uint64_t(1) << (DIASTOLE_ADDRESS_BITS - 1)) + 0x3000);
    const std::clock_t began = std::clock();
    for (size_t run = 0; run < host.runs(); ++run) host.run_and_check(run, 2);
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
    Host host(board, program, 0x0007f000);
    for (size_t run = 0; run < host.runs(); ++run) host.run_and_check(run, DIASTOLE_STALLED_SLOWDOWN);
    std::printf("%s: outputs exact under random stalls\n", program.name);
}

// Another job comes between two runs. It is the same program, in other buffers.
void check_setup(Board& board, const diastole_program& program) {
    board.memory.configure(STATED);
    Host host(board, program, 0x1000);
    host.run_and_check(0, 2);
    diastole_reset(&host.device, &host.job);
    host.run_and_check(0, 2);
    require(host.starts == 4, "the set-up did not run once after each reset");

    Host other(board, program, host.end);
    other.device.record = host.device.record;
    other.run_and_check(0, 2);
    host.attach();
    const bool lost = program.has_state && program.keeps_on_chip;
    if (lost)
        require(diastole_start(&host.device, &host.job) == DIASTOLE_STATE_LOST,
                "the driver did not notice that the state was lost");
    host.run_and_check(lost ? 0 : 1 % host.runs(), 2);
    require(host.starts == (program.keeps_on_chip ? 6 : 5), "the set-up ran too often or too seldom");
    std::printf("%s: the set-up runs when it must\n", program.name);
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
        for (const diastole_program* program : diastole_programs)
            if (program->setup_offset) check_setup(board, *program);
    } catch (const std::runtime_error& error) {
        std::printf("FAIL: %s\n", error.what());
        return 1;
    }
    std::printf("PASS\n");
}
