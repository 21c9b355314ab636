// The Verilated SoC, with its UART on standard input and output.
//
// A byte is read only when the firmware waits for one, and the clock stands still until it comes.
// So cycles do not depend on how fast the host is. The argument is the number of cycles of silence
// after which the simulation gives up.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "Vtop.h"

int main(int, char** arguments) {
    constexpr uint64_t FIFO_CYCLES = 8;  // A byte needs fewer to show in the UART's registers.
    const uint64_t patience = std::strtoull(arguments[1], nullptr, 10);
    Vtop soc;
    soc.serial_source_ready = 1;
    for (uint64_t silence = 0; silence < patience; ++silence) {
        soc.clk = 0;
        soc.eval();
        if (soc.serial_source_valid) std::putchar(soc.serial_source_data), silence = 0;
        const bool wants_byte = soc.starved && silence > FIFO_CYCLES;
        soc.clk = 1;
        soc.eval();
        soc.serial_sink_valid = wants_byte;
        if (!wants_byte) continue;
        std::fflush(stdout);
        const int byte = std::getchar();
        if (byte == EOF) return 0;
        soc.serial_sink_data = byte;
        silence = 0;
    }
    return 1;
}
