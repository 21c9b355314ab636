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
    DIASTOLE_BAD_BUFFER,          /* Misaligned, too small, overlapping or beyond 4 GiB. */
    DIASTOLE_BUSY,                /* A program is still running. */
    DIASTOLE_TIMEOUT,             /* The run took too long, and has been aborted. */
    DIASTOLE_STUCK,               /* The bus never finished its bursts. Only a reset helps. */
    DIASTOLE_ILLEGAL_INSTRUCTION, /* The image is damaged or at the wrong address. */
    DIASTOLE_BUS_ERROR,           /* Memory answered with an error. */
    DIASTOLE_ABORTED,
    DIASTOLE_NOT_STARTED          /* No run since the last reset. */
} diastole_result;

/* What the driver needs from your platform. Hooks may be NULL unless they say otherwise. */
typedef struct {
    void *context; /* Passed to every hook. */
    /* Required. diastole_mmio_read and _write do, with the registers' address as the context. */
    uint32_t (*read)(void *context, uint32_t offset);
    void (*write)(void *context, uint32_t offset, uint32_t value);
    /* Write cached bytes back to memory, and complete every earlier write. */
    void (*clean)(void *context, uint32_t address, uint32_t size_bytes);
    /* Drop cached bytes, so that the next read comes from memory. */
    void (*invalidate)(void *context, uint32_t address, uint32_t size_bytes);
    /* A rising count, the unit of timeouts. It may wrap. If NULL, timeouts count polls. */
    uint32_t (*ticks)(void *context);
    /* Called between polls, for example to sleep until an interrupt. */
    void (*idle)(void *context);
} diastole_device;

/* A dense, row-major, little-endian tensor of signed integers. */
typedef struct {
    const char *name;
    uint32_t offset; /* Within the buffer of inputs or of outputs. */
    uint32_t size_bytes;
    uint32_t element_bytes;
} diastole_tensor;

/* A compiled program. diastole_programs.h defines one for each workload. */
typedef struct {
    const char *name;
    uint32_t hardware_id;
    uint32_t buffer_bytes[DIASTOLE_BUFFERS];
    uint64_t cycles; /* Exact, against the memory that it was compiled for. */
    const diastole_tensor *inputs;
    size_t input_count;
    const diastole_tensor *outputs;
    size_t output_count;
} diastole_program;

typedef struct {
    uint32_t address; /* As the accelerator's bus sees it; a multiple of DIASTOLE_ALIGNMENT. */
    uint32_t size_bytes;
} diastole_buffer;

/* A program and the memory that it runs in, indexed by DIASTOLE_BUFFER_*. */
typedef struct {
    const diastole_program *program;
    diastole_buffer buffers[DIASTOLE_BUFFERS];
} diastole_job;

uint32_t diastole_mmio_read(void *registers, uint32_t offset);
void diastole_mmio_write(void *registers, uint32_t offset, uint32_t value);

/* Checks the job, cleans its buffers from the cache and starts it. */
diastole_result diastole_start(const diastole_device *device, const diastole_job *job);

/* DIASTOLE_BUSY during the run. After it, clears the interrupt, makes the outputs visible and
 * gives the result. Call it from the interrupt handler, or poll it. */
diastole_result diastole_finish(const diastole_device *device, const diastole_job *job);

/* Polls diastole_finish, and aborts the run after `timeout` ticks. */
diastole_result diastole_wait(const diastole_device *device, const diastole_job *job,
                              uint32_t timeout);

/* diastole_start, then diastole_wait. */
diastole_result diastole_run(const diastole_device *device, const diastole_job *job,
                             uint32_t timeout);

/* Stops any run. After DIASTOLE_OK the accelerator has left the bus and can start again. */
diastole_result diastole_abort(const diastole_device *device, uint32_t timeout);

/* The cycles of the current or the last run. */
uint64_t diastole_cycles(const diastole_device *device);

#ifdef __cplusplus
}
#endif

#endif
