// Runs one exported program on the netlist, checks its outputs and cycles, and writes its toggles.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "host.h"

int main(int, char** arguments) {
    using namespace diastole;
    try {
        const diastole_program& program = *diastole_programs[std::atoi(arguments[1])];
        Board board(STATED);
        board.monitor.most_beats = DIASTOLE_MAX_BURST_BEATS;
        Host host(board, program, 0x1000);
        // Only the last start counts, so a set-up is left out.
        host.on_start = [] {
            std::fill(netlist.toggles.begin(), netlist.toggles.end(), 0);
            std::fill(netlist.pulses.begin(), netlist.pulses.end(), 0);
        };
        host.run_and_check(0, 2);
        std::ofstream counts(arguments[2], std::ios::binary);
        for (const auto* each : {&netlist.toggles, &netlist.pulses})
            counts.write(reinterpret_cast<const char*>(each->data()), each->size() * 8);
        const uint64_t cycles = diastole_cycles(&host.device);
        require(cycles == program.cycles, "the netlist took " + std::to_string(cycles) + " cycles");
    } catch (const std::runtime_error& error) {
        std::printf("%s\n", error.what());
        return 1;
    }
}
