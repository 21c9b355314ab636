#include "diastole.h"

/* An abort needs time for the bursts under way, however short the run's own timeout was. */
#ifndef DIASTOLE_ABORT_TICKS
#define DIASTOLE_ABORT_TICKS 1000000u
#endif

static const uint32_t address_registers[DIASTOLE_BUFFERS] = DIASTOLE_BUFFER_REGISTERS;
static diastole_record own_record;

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
        if (start % DIASTOLE_ALIGNMENT || end < start) return 0;
        if ((end - 1) >> (DIASTOLE_ADDRESS_BITS - 1) > 1) return 0;
        if (job->buffers[one].size_bytes < needed[one]) return 0;
        for (other = 0; other < one; ++other) {
            const uint64_t address = job->buffers[other].address;
            const int overlap = needed[other] && address < end && start < address + needed[other];
            if (overlap && (is_written(one) || is_written(other))) return 0;
        }
    }
    return 1;
}

static diastole_record *record_of(const diastole_device *device) {
    return device->record ? device->record : &own_record;
}

/* The job's place in the record, or with NULL a free one. -1 if there is none. */
static int find(const diastole_record *record, const diastole_job *job) {
    int place;
    for (place = 0; place < DIASTOLE_MOST_JOBS; ++place) {
        if (record->jobs[place].program != (job ? job->program : NULL)) continue;
        if (!job || record->jobs[place].workspace == job->buffers[DIASTOLE_BUFFER_WORKSPACE].address)
            return place;
    }
    return -1;
}

/* Marks the other jobs that lose something when `job` runs. With NULL, the chip alone is lost. */
static void disturb_others(diastole_record *record, const diastole_job *job) {
    const int own = job ? find(record, job) : -1;
    int place;
    for (place = 0; place < DIASTOLE_MOST_JOBS; ++place) {
        const diastole_program *other = record->jobs[place].program;
        if (!other || place == own) continue;
        if (other->keeps_on_chip) record->jobs[place].disturbed = 1;
        if (job) {
            const uint64_t theirs = record->jobs[place].workspace;
            const uint64_t ours = job->buffers[DIASTOLE_BUFFER_WORKSPACE].address;
            if (theirs < ours + job->program->buffer_bytes[DIASTOLE_BUFFER_WORKSPACE] &&
                ours < theirs + other->buffer_bytes[DIASTOLE_BUFFER_WORKSPACE])
                record->jobs[place].disturbed = 1;
        }
    }
}

static void set_address(const diastole_device *device, int buffer, uint64_t address) {
#if DIASTOLE_ADDRESS_BITS > 32
    static const uint32_t high_registers[DIASTOLE_BUFFERS] = DIASTOLE_HIGH_REGISTERS;
    set(device, high_registers[buffer], (uint32_t)(address >> 32));
#endif
    set(device, address_registers[buffer], (uint32_t)address);
}

static void begin(const diastole_device *device, const diastole_job *job, uint32_t offset) {
    const uint64_t image = job->buffers[DIASTOLE_BUFFER_PROGRAM].address;
    set_address(device, DIASTOLE_BUFFER_PROGRAM, image + offset);
    set(device, DIASTOLE_REG_CONTROL, DIASTOLE_CONTROL_START);
}

static int ran_setup(const diastole_device *device, const diastole_job *job) {
    const uint32_t offset = job->program->setup_offset;
    const uint32_t image = (uint32_t)job->buffers[DIASTOLE_BUFFER_PROGRAM].address;
    return offset && get(device, DIASTOLE_REG_PROGRAM) == image + offset;
}

/* Enters the job in the record, and says whether its set-up must run. */
static diastole_result admit(diastole_record *record, const diastole_job *job, int *needs_setup) {
    int place = find(record, job);
    *needs_setup = job->program->setup_offset && (place < 0 || record->jobs[place].disturbed);
    if (!*needs_setup) return DIASTOLE_OK;
    if (place >= 0 && job->program->has_state) {
        record->jobs[place].program = NULL;
        return DIASTOLE_STATE_LOST;
    }
    if (place < 0) place = find(record, NULL);
    if (place < 0) return DIASTOLE_TOO_MANY_JOBS;
    record->jobs[place].program = job->program;
    record->jobs[place].workspace = job->buffers[DIASTOLE_BUFFER_WORKSPACE].address;
    record->jobs[place].disturbed = 0;
    return DIASTOLE_OK;
}

diastole_result diastole_start(const diastole_device *device, const diastole_job *job) {
    diastole_record *const record = record_of(device);
    diastole_result result;
    int buffer, needs_setup;
    if (get(device, DIASTOLE_REG_HARDWARE_ID) != job->program->hardware_id)
        return DIASTOLE_WRONG_HARDWARE;
    if (!buffers_are_sound(job)) return DIASTOLE_BAD_BUFFER;
    if (is_running(device)) return DIASTOLE_BUSY;
    if (get(device, DIASTOLE_REG_STATUS) != DIASTOLE_STATUS_DONE) disturb_others(record, NULL);
    result = admit(record, job, &needs_setup);
    if (result != DIASTOLE_OK) return result;
    disturb_others(record, job);
    /* A program with no predicted cycles, such as the probe's, runs as fast as the memory allows. */
#define DIASTOLE_SET(offset, value) set(device, offset, job->program->cycles ? value : 0);
    DIASTOLE_SYSTEM_SETTINGS(DIASTOLE_SET)
    for (buffer = 0; buffer < DIASTOLE_BUFFERS; ++buffer) {
        const uint64_t address = job->buffers[buffer].address;
        const uint32_t size_bytes = job->program->buffer_bytes[buffer];
        /* The buffers that it writes too: a dirty line evicted later would overwrite results. */
        if (device->clean && size_bytes)
            device->clean(device->context, (diastole_address)address, size_bytes);
        set_address(device, buffer, address);
    }
    begin(device, job, needs_setup ? job->program->setup_offset : 0);
    return DIASTOLE_OK;
}

/* A run that stops halfway leaves its state half updated. */
static void disturb(const diastole_device *device, const diastole_job *job) {
    diastole_record *const record = record_of(device);
    const int place = find(record, job);
    if (place >= 0) record->jobs[place].disturbed = 1;
}

diastole_result diastole_finish(const diastole_device *device, const diastole_job *job) {
    const uint32_t status = get(device, DIASTOLE_REG_STATUS);
    if (status == DIASTOLE_STATUS_RUNNING) return DIASTOLE_BUSY;
    if (status == DIASTOLE_STATUS_DONE && ran_setup(device, job)) {
        begin(device, job, 0);
        return DIASTOLE_BUSY;
    }
    if (status != DIASTOLE_STATUS_DONE) disturb(device, job);
    set(device, DIASTOLE_REG_CONTROL, DIASTOLE_CONTROL_CLEAR_IRQ);
    if (device->invalidate)
        device->invalidate(device->context,
                           (diastole_address)job->buffers[DIASTOLE_BUFFER_OUTPUTS].address,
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
    while (stops_within(device, timeout)) {
        const diastole_result result = diastole_finish(device, job);
        if (result != DIASTOLE_BUSY) return result;
    }
    disturb(device, job);
    if (diastole_abort(device, DIASTOLE_ABORT_TICKS) != DIASTOLE_OK) return DIASTOLE_STUCK;
    return DIASTOLE_TIMEOUT;
}

diastole_result diastole_run(const diastole_device *device, const diastole_job *job,
                             uint32_t timeout) {
    const diastole_result result = diastole_start(device, job);
    return result == DIASTOLE_OK ? diastole_wait(device, job, timeout) : result;
}

void diastole_reset(const diastole_device *device, const diastole_job *job) {
    diastole_record *const record = record_of(device);
    const int place = find(record, job);
    if (place >= 0) record->jobs[place].program = NULL;
}

void diastole_set_attributes(const diastole_device *device, uint32_t cache, uint32_t protection) {
    set(device, DIASTOLE_REG_ATTRIBUTES, (cache & 15u) | (protection & 7u) << 4);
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
