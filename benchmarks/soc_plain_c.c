/* Plain loops for int8 layers, with TFLite's arithmetic. soc_plain_c.py writes network.h. */
#include <generated/csr.h>

/* Each layer gets a copy of its loops with its own sizes as constants. */
#define KERNEL __attribute__((always_inline)) static inline

typedef struct {
    int32_t bias, multiplier, shift;
} channel;

typedef struct {
    int height, width, depth, out_height, out_width, filters;
    int rows, columns, row_stride, column_stride, top, left;
    int input_zero, output_zero, least;
    const int8_t *input, *weights;
    const channel *channels;
    int8_t *output;
} layer;

KERNEL int8_t requantize(int32_t sum, const channel *own, layer l) {
    const int32_t scaled = (int32_t)(((int64_t)sum * own->multiplier + (1 << 30)) >> 31);
    const int32_t mask = (1 << own->shift) - 1, half = (mask >> 1) + (scaled < 0);
    const int32_t value = (scaled >> own->shift) + ((scaled & mask) > half) + l.output_zero;
    return value < l.least ? l.least : value > 127 ? 127 : value;
}

/* A dense layer is a convolution of one pixel. */
KERNEL void convolve(layer l, int depthwise) {
    for (int y = 0; y < l.out_height; ++y)
        for (int x = 0; x < l.out_width; ++x)
            for (int filter = 0; filter < l.filters; ++filter) {
                int32_t sum = l.channels[filter].bias;
                for (int row = 0; row < l.rows; ++row)
                    for (int column = 0; column < l.columns; ++column) {
                        const unsigned at_y = y * l.row_stride + row - l.top;
                        const unsigned at_x = x * l.column_stride + column - l.left;
                        if (at_y >= l.height || at_x >= l.width) continue;
                        const int8_t *pixel = l.input + (at_y * l.width + at_x) * l.depth;
                        const int tap = row * l.columns + column;
                        if (depthwise) {
                            sum += (pixel[filter] - l.input_zero) * l.weights[tap * l.depth + filter];
                            continue;
                        }
                        const int8_t *weights = l.weights + (filter * l.rows * l.columns + tap) * l.depth;
#pragma clang loop unroll_count(8)
                        for (int k = 0; k < l.depth; ++k) sum += (pixel[k] - l.input_zero) * weights[k];
                    }
                *l.output++ = requantize(sum, &l.channels[filter], l);
            }
}

KERNEL void average(const int8_t *input, int pixels, int depth, int8_t *output) {
    for (int k = 0; k < depth; ++k) {
        int32_t sum = 0;
        for (int pixel = 0; pixel < pixels; ++pixel) sum += input[pixel * depth + k];
        output[k] = (sum + (sum > 0 ? pixels / 2 : -(pixels / 2))) / pixels;
    }
}

#include "network.h"

static void send(const void *bytes, int size_bytes) {
    for (int byte = 0; byte < size_bytes; ++byte) uart_rxtx_write(((const uint8_t *)bytes)[byte]);
}

int main(void) {
    const uint32_t began = *COUNTER;
    network();
    const uint32_t cycles = *COUNTER - began;
    send(&cycles, sizeof cycles);
    send(OUTPUT, OUTPUT_BYTES);
    for (;;) uart_rxempty_read();
}
