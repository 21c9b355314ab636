/* A driver for the Diastole accelerator. Freestanding C99: no allocation and no library calls. */
#ifndef DIASTOLE_H
#define DIASTOLE_H

#include <stddef.h>
#include <stdint.h>

#include "diastole_registers.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    DIASTOLE_OK = 0,
    DIASTOLE_WRONG_HARDWARE,      /* The program was compiled for another machine. */
    DIASTOLE_BAD_BUFFER,          /* Misaligned, too small, overlapping or out of reach. */
    DIASTOLE_BUSY,                /* A program is still running. */
    DIASTOLE_TIMEOUT,             /* The run took too long, and has been aborted. */
    DIASTOLE_STUCK,               /* The bus never finished its bursts. Only a reset helps. */
    DIASTOLE_ILLEGAL_INSTRUCTION, /* The image is damaged or at the wrong address. */
    DIASTOLE_BUS_ERROR,           /* Memory answered with an error. */
    DIASTOLE_ABORTED,
    DIASTOLE_NOT_STARTED,         /* No run since the last reset. */
    DIASTOLE_STATE_LOST,          /* Nothing ran. The next run starts from the initial state. */
    DIASTOLE_TOO_MANY_JOBS        /* Raise DIASTOLE_MOST_JOBS, or reset a job that is finished. */
} diastole_result;

#if DIASTOLE_ADDRESS_BITS > 32
typedef uint64_t diastole_address;
#else
typedef uint32_t diastole_address;
#endif

#ifndef DIASTOLE_MOST_JOBS
#define DIASTOLE_MOST_JOBS 8 /* Of those whose programs have a set-up. */
#endif

/* The jobs that have been set up on one accelerator. Zero it once; the rest is the driver's. */
typedef struct {
    struct {
        const struct diastole_program *program;
        uint64_t workspace;
        int disturbed; /* Another job, a failed run or a reset has spoilt what it keeps. */
    } jobs[DIASTOLE_MOST_JOBS];
} diastole_record;

/* What the driver needs from your platform. Hooks may be NULL unless they say otherwise. */
typedef struct {
    void *context; /* Passed to every hook. */
    /* Required. diastole_mmio_read and _write do, with the registers' address as the context. */
    uint32_t (*read)(void *context, uint32_t offset);
    void (*write)(void *context, uint32_t offset, uint32_t value);
    /* Write cached bytes back to memory, and complete every earlier write. */
    void (*clean)(void *context, diastole_address address, uint32_t size_bytes);
    /* Drop cached bytes, so that the next read comes from memory. */
    void (*invalidate)(void *context, diastole_address address, uint32_t size_bytes);
    /* A rising count, the unit of timeouts. It may wrap. If NULL, timeouts count polls. */
    uint32_t (*ticks)(void *context);
    /* Called between polls, for example to sleep until an interrupt. */
    void (*idle)(void *context);
    /* If NULL the driver uses its own, which serves one accelerator. */
    diastole_record *record;
} diastole_device;

/* A dense, row-major, little-endian tensor of integers. Element n stands for the real number
 * scales[n / scale_stride % scale_count] * (integer - zero_point). Nearly always there is one scale. */
typedef struct {
    const char *name;
    uint32_t offset; /* Within the buffer of inputs or of outputs. */
    uint32_t size_bytes;
    uint32_t element_bytes;
    const uint32_t *shape;
    uint32_t rank;
    const float *scales;
    uint32_t scale_count, scale_stride;
    int32_t zero_point;
    int is_unsigned;
    int ties_to_even; /* How its model rounds an input. Otherwise ties go away from zero. */
} diastole_tensor;

/* A compiled program. diastole_programs.h defines one for each workload. */
typedef struct diastole_program {
    const char *name;
    uint32_t hardware_id;
    uint32_t buffer_bytes[DIASTOLE_BUFFERS];
    uint64_t cycles; /* Exact, against the memory that it was compiled for. */
    const diastole_tensor *inputs;
    size_t input_count;
    const diastole_tensor *outputs;
    size_t output_count;
    uint32_t setup_offset; /* Of setup.bin in the program's buffer, or 0 if there is none. */
    uint64_t setup_cycles;
    int has_state;     /* A run depends on the runs before it. */
    int keeps_on_chip; /* Weights or state stay in the accelerator between runs. */
} diastole_program;

typedef struct {
    uint64_t address; /* As the accelerator's bus sees it; a multiple of DIASTOLE_ALIGNMENT. */
    uint32_t size_bytes;
} diastole_buffer;

/* A program and the memory that it runs in, indexed by DIASTOLE_BUFFER_*. */
typedef struct {
    const diastole_program *program;
    diastole_buffer buffers[DIASTOLE_BUFFERS];
} diastole_job;

uint32_t diastole_mmio_read(void *registers, uint32_t offset);
void diastole_mmio_write(void *registers, uint32_t offset, uint32_t value);

/* Checks the job, cleans its buffers from the cache and starts it. If the program has a set-up
 * that has not run yet, or whose weights another program has displaced, that runs first. */
diastole_result diastole_start(const diastole_device *device, const diastole_job *job);

/* DIASTOLE_BUSY during the run. After it, clears the interrupt, makes the outputs visible and
 * gives the result. Call it from the interrupt handler, or poll it. At the end of a set-up it
 * starts the run itself and gives DIASTOLE_BUSY, so another interrupt follows. */
diastole_result diastole_finish(const diastole_device *device, const diastole_job *job);

/* Polls diastole_finish, and aborts the run after `timeout` ticks. */
diastole_result diastole_wait(const diastole_device *device, const diastole_job *job,
                              uint32_t timeout);

/* diastole_start, then diastole_wait. */
diastole_result diastole_run(const diastole_device *device, const diastole_job *job,
                             uint32_t timeout);

/* Makes the job's next run start from the initial state. */
void diastole_reset(const diastole_device *device, const diastole_job *job);

/* AxCACHE and AxPROT of every burst from now on. After a reset they are 2 and 0. */
void diastole_set_attributes(const diastole_device *device, uint32_t cache, uint32_t protection);

/* Stops any run. After DIASTOLE_OK the accelerator has left the bus and can start again. */
diastole_result diastole_abort(const diastole_device *device, uint32_t timeout);

/* From diastole_tensors.c. `buffer` is that of all inputs, or of all outputs. Both give the number
 * of the tensor's elements. */
size_t diastole_quantize(const diastole_tensor *tensor, const float *reals, void *buffer);
size_t diastole_dequantize(const diastole_tensor *tensor, const void *buffer, float *reals);

/* A memory, as the accelerator's bus sees it. */
typedef struct {
    uint32_t latency_cycles;
    uint32_t beat_ticks; /* The time of a beat, in 1/256 cycles. */
    uint32_t burst_cycles;
    int shared_bandwidth;
} diastole_memory;

#define DIASTOLE_PROBE_BYTES (3 * DIASTOLE_ALIGNMENT)
#define DIASTOLE_SYSTEM_FILE_BYTES 320

/* From diastole_probe.c. Times small programs in DIASTOLE_PROBE_BYTES of aligned, writable memory,
 * which the processor sees at `scratch` and the bus at `address`. Like any job, it displaces what
 * others keep on chip. It polls, so mask the interrupt meanwhile. */
diastole_result diastole_probe(const diastole_device *device, void *scratch, uint64_t address,
                               diastole_memory *memory);

/* Writes the text of a file for `--system`, in which the memory `name` holds everything. At most
 * 32 characters of the name count, and `text` has DIASTOLE_SYSTEM_FILE_BYTES. */
void diastole_system_file(const diastole_memory *memory, const char *name, char *text);

/* The cycles of the current or the last run. */
uint64_t diastole_cycles(const diastole_device *device);

#ifdef __cplusplus
}
#endif

#endif
