// Stands in for liblz4's header on machines without it, so that Verilator can still write FST.
// A block of nothing but literals is valid LZ4; the trace is only larger.
#pragma once
#include <string.h>

static inline int LZ4_compressBound(int size) { return size + size / 255 + 16; }

static inline int LZ4_compress_default(const char* source, char* block, int size, int capacity) {
    if (capacity < LZ4_compressBound(size)) return 0;
    unsigned char* next = (unsigned char*)block;
    *next++ = (size < 15 ? size : 15) << 4;
    for (int left = size - 15; left >= 0; left -= 255) *next++ = left < 255 ? left : 255;
    memcpy(next, source, size);
    return (int)((char*)next - block) + size;
}
