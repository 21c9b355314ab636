#include "diastole.h"

/* An abort needs time for the bursts under way, however short the run's own timeout was. */
#ifndef DIASTOLE_ABORT_TICKS
#define DIASTOLE_ABORT_TICKS 1000000u
#endif

static const uint32_t address_registers[DIASTOLE_BUFFERS] = DIASTOLE_BUFFER_REGISTERS;

uint32_t diastole_mmio_read(void *registers, uint32_t offset) {
    return ((volatile uint32_t *)registers)[offset / 4];
}

void diastole_mmio_write(void *registers, uint32_t offset, uint32_t value) {
    ((volatile uint32_t *)registers)[offset / 4] = value;
}

static uint32_t get(const diastole_device *device, uint32_t offset) {
    return device->read(device->context, offset);
}

static void set(const diastole_device *device, uint32_t offset, uint32_t value) {
    device->write(device->context, offset, value);
}

static int is_running(const diastole_device *device) {
    return get(device, DIASTOLE_REG_STATUS) == DIASTOLE_STATUS_RUNNING;
}

static int stops_within(const diastole_device *device, uint32_t timeout) {
    uint32_t before = device->ticks ? device->ticks(device->context) : 0;
    uint64_t elapsed = 0;
    while (is_running(device)) {
        uint32_t now;
        if (elapsed >= timeout) return 0;
        if (device->idle) device->idle(device->context);
        now = device->ticks ? device->ticks(device->context) : before + 1;
        elapsed += (uint32_t)(now - before);
        before = now;
    }
    return 1;
}

static int is_written(int buffer) {
    return buffer == DIASTOLE_BUFFER_WORKSPACE || buffer == DIASTOLE_BUFFER_OUTPUTS;
}

static int buffers_are_sound(const diastole_job *job) {
    const uint32_t *needed = job->program->buffer_bytes;
    int one, other;
    for (one = 0; one < DIASTOLE_BUFFERS; ++one) {
        const uint64_t start = job->buffers[one].address, end = start + needed[one];
        if (!needed[one]) continue;
        if (start % DIASTOLE_ALIGNMENT || end > (uint64_t)1 << 32) return 0;
        if (job->buffers[one].size_bytes < needed[one]) return 0;
        for (other = 0; other < one; ++other) {
            const uint64_t address = job->buffers[other].address;
            const int overlap = needed[other] && address < end && start < address + needed[other];
            if (overlap && (is_written(one) || is_written(other))) return 0;
        }
    }
    return 1;
}

diastole_result diastole_start(const diastole_device *device, const diastole_job *job) {
    int buffer;
    if (get(device, DIASTOLE_REG_HARDWARE_ID) != job->program->hardware_id)
        return DIASTOLE_WRONG_HARDWARE;
    if (!buffers_are_sound(job)) return DIASTOLE_BAD_BUFFER;
    if (is_running(device)) return DIASTOLE_BUSY;
    for (buffer = 0; buffer < DIASTOLE_BUFFERS; ++buffer) {
        const uint32_t address = job->buffers[buffer].address;
        const uint32_t size_bytes = job->program->buffer_bytes[buffer];
        /* The buffers that it writes too: a dirty line evicted later would overwrite results. */
        if (device->clean && size_bytes) device->clean(device->context, address, size_bytes);
        set(device, address_registers[buffer], address);
    }
    set(device, DIASTOLE_REG_CONTROL, DIASTOLE_CONTROL_START);
    return DIASTOLE_OK;
}

diastole_result diastole_finish(const diastole_device *device, const diastole_job *job) {
    const uint32_t status = get(device, DIASTOLE_REG_STATUS);
    if (status == DIASTOLE_STATUS_RUNNING) return DIASTOLE_BUSY;
    set(device, DIASTOLE_REG_CONTROL, DIASTOLE_CONTROL_CLEAR_IRQ);
    if (device->invalidate)
        device->invalidate(device->context, job->buffers[DIASTOLE_BUFFER_OUTPUTS].address,
                           job->program->buffer_bytes[DIASTOLE_BUFFER_OUTPUTS]);
    switch (status) {
    case DIASTOLE_STATUS_DONE: return DIASTOLE_OK;
    case DIASTOLE_STATUS_ILLEGAL_INSTRUCTION: return DIASTOLE_ILLEGAL_INSTRUCTION;
    case DIASTOLE_STATUS_BUS_ERROR: return DIASTOLE_BUS_ERROR;
    case DIASTOLE_STATUS_ABORTED: return DIASTOLE_ABORTED;
    default: return DIASTOLE_NOT_STARTED;
    }
}

diastole_result diastole_wait(const diastole_device *device, const diastole_job *job,
                              uint32_t timeout) {
    if (stops_within(device, timeout)) return diastole_finish(device, job);
    if (diastole_abort(device, DIASTOLE_ABORT_TICKS) != DIASTOLE_OK) return DIASTOLE_STUCK;
    return DIASTOLE_TIMEOUT;
}

diastole_result diastole_run(const diastole_device *device, const diastole_job *job,
                             uint32_t timeout) {
    const diastole_result result = diastole_start(device, job);
    return result == DIASTOLE_OK ? diastole_wait(device, job, timeout) : result;
}

diastole_result diastole_abort(const diastole_device *device, uint32_t timeout) {
    set(device, DIASTOLE_REG_CONTROL, DIASTOLE_CONTROL_ABORT);
    if (!stops_within(device, timeout)) return DIASTOLE_STUCK;
    set(device, DIASTOLE_REG_CONTROL, DIASTOLE_CONTROL_CLEAR_IRQ);
    return DIASTOLE_OK;
}

uint64_t diastole_cycles(const diastole_device *device) {
    uint32_t high, low;
    do { /* The low half may carry between the two reads. */
        high = get(device, DIASTOLE_REG_CYCLES_HIGH);
        low = get(device, DIASTOLE_REG_CYCLES);
    } while (high != get(device, DIASTOLE_REG_CYCLES_HIGH));
    return (uint64_t)high << 32 | low;
}
