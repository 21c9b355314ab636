/* Runs the programs through the driver, as the host asks over the UART.
 *
 * A request is a letter and its arguments. Numbers are 32 bits, least significant byte first.
 *
 *   Request                 Answer
 *   I                       the export's id
 *   W address size bytes    the sum of the bytes, as read back from memory
 *   R job inputs            a diastole_result, the cycles (low half, high half), the outputs
 *   Z job                   0, once the job's state is reset
 *   P                       a diastole_result, then a system file that ends in a zero byte
 */
#include <generated/csr.h>

#include "jobs.h"

#define JOBS (sizeof jobs / sizeof jobs[0])
/* A run that takes this many times its predicted cycles is aborted. */
#define PATIENCE 256u
#define MACHINE_INTERRUPTS 0x8u
#define EXTERNAL_INTERRUPTS 0x800u

int sdram_init(void);

static void drop_cache(void *context, diastole_address address, uint32_t size_bytes) {
    flush_cpu_dcache();
}

/* The data cache writes through, so nothing needs cleaning. */
static const diastole_device device = {
    .context = (void *)REGISTERS,
    .read = diastole_mmio_read,
    .write = diastole_mmio_write,
    .invalidate = drop_cache,
};
static const diastole_job *volatile running;
static volatile diastole_result outcome;

static uint8_t receive_byte(void) {
    uint8_t byte;
    while (uart_rxempty_read()) {}
    byte = uart_rxtx_read();
    uart_ev_pending_write(1u << CSR_UART_EV_PENDING_RX_OFFSET);
    return byte;
}

static void send_byte(uint8_t byte) {
    while (uart_txfull_read()) {}
    uart_rxtx_write(byte);
}

static uint32_t receive_word(void) {
    uint32_t word = 0;
    for (int shift = 0; shift < 32; shift += 8) word |= (uint32_t)receive_byte() << shift;
    return word;
}

static void send_word(uint32_t word) {
    for (int shift = 0; shift < 32; shift += 8) send_byte(word >> shift);
}

static void receive(volatile uint8_t *bytes, uint32_t size_bytes) {
    while (size_bytes--) *bytes++ = receive_byte();
}

__attribute__((interrupt("machine"), aligned(4))) static void on_interrupt(void) {
    outcome = diastole_finish(&device, running);
}

static diastole_result run(const diastole_job *job) {
    const uint64_t limit = PATIENCE * (job->program->cycles + job->program->setup_cycles);
    const diastole_result started = diastole_start(&device, job);
    if (started != DIASTOLE_OK) return started;
    running = job;
    outcome = DIASTOLE_BUSY;
    csrs(mstatus, MACHINE_INTERRUPTS);
    while (outcome == DIASTOLE_BUSY && diastole_cycles(&device) < limit) {}
    csrc(mstatus, MACHINE_INTERRUPTS);
    return outcome == DIASTOLE_BUSY ? diastole_wait(&device, job, 0) : outcome;
}

static void serve_run(const diastole_job *job) {
    const diastole_buffer *inputs = &job->buffers[DIASTOLE_BUFFER_INPUTS];
    const diastole_buffer *outputs = &job->buffers[DIASTOLE_BUFFER_OUTPUTS];
    const volatile uint8_t *results = (uint8_t *)(uintptr_t)outputs->address;
    uint64_t cycles;
    receive((uint8_t *)(uintptr_t)inputs->address, inputs->size_bytes);
    send_word(run(job));
    cycles = diastole_cycles(&device);
    send_word(cycles);
    send_word(cycles >> 32);
    for (uint32_t byte = 0; byte < outputs->size_bytes; ++byte) send_byte(results[byte]);
}

static void serve_write(void) {
    volatile uint8_t *bytes = (uint8_t *)receive_word();
    uint32_t size_bytes = receive_word(), sum = 0;
    receive(bytes, size_bytes);
    flush_cpu_dcache();
    while (size_bytes--) sum += *bytes++;
    send_word(sum);
}

static void serve_probe(void) {
    diastole_memory memory = {0};
    char text[DIASTOLE_SYSTEM_FILE_BYTES];
    const char *letter = text;
    send_word(diastole_probe(&device, (void *)PROBE_ADDRESS, PROBE_ADDRESS, &memory));
    for (unsigned job = 0; job < JOBS; ++job) diastole_reset(&device, &jobs[job]);
    diastole_system_file(&memory, MEMORY_NAME, text);
    do send_byte(*letter);
    while (*letter++);
}

int main(void) {
#ifdef CSR_SDRAM_BASE
    sdram_init();
#endif
    csrw(mtvec, on_interrupt);
    csrw(0xBC0, 1u << ACCELERATOR_IRQ); /* VexRiscv's mask of external interrupts. */
    csrw(mie, EXTERNAL_INTERRUPTS);
    for (;;) {
        switch (receive_byte()) {
        case 'I': send_word(EXPORT_ID); break;
        case 'W': serve_write(); break;
        case 'R': serve_run(&jobs[receive_word() % JOBS]); break;
        case 'Z':
            diastole_reset(&device, &jobs[receive_word() % JOBS]);
            send_word(0);
            break;
        case 'P': serve_probe(); break;
        }
    }
}
