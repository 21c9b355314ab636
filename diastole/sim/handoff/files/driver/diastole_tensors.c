/* Real numbers to and from a program's tensors. Apart from the driver, since it uses floats. */
#include "diastole.h"

static float scale_of(const diastole_tensor *tensor, size_t element) {
    return tensor->scales[element / tensor->scale_stride % tensor->scale_count];
}

/* The least value of the tensor's type. */
static int64_t least(const diastole_tensor *tensor) {
    return tensor->is_unsigned ? 0 : -((int64_t)1 << (8 * tensor->element_bytes - 1));
}

size_t diastole_quantize(const diastole_tensor *tensor, const float *reals, void *buffer) {
    uint8_t *bytes = (uint8_t *)buffer + tensor->offset;
    const size_t count = tensor->size_bytes / tensor->element_bytes;
    const int64_t low = least(tensor), high = low + ((int64_t)1 << 8 * tensor->element_bytes) - 1;
    size_t element;
    uint32_t byte;
    for (element = 0; element < count; ++element) {
        const float steps = reals[element] / scale_of(tensor, element);
        const float size = steps < 0 ? -steps : steps;
        int64_t whole = size < 4e9f ? (int64_t)size : 4000000000;
        const float rest = size - (float)whole;
        if (rest > 0.5f || (rest == 0.5f && (!tensor->ties_to_even || whole % 2))) ++whole;
        whole = (steps < 0 ? -whole : whole) + tensor->zero_point;
        whole = whole < low ? low : whole > high ? high : whole;
        for (byte = 0; byte < tensor->element_bytes; ++byte)
            *bytes++ = (uint8_t)((uint64_t)whole >> 8 * byte);
    }
    return count;
}

size_t diastole_dequantize(const diastole_tensor *tensor, const void *buffer, float *reals) {
    const uint8_t *bytes = (const uint8_t *)buffer + tensor->offset;
    const size_t count = tensor->size_bytes / tensor->element_bytes;
    const int64_t sign = -least(tensor);
    size_t element;
    uint32_t byte;
    for (element = 0; element < count; ++element) {
        int64_t whole = 0;
        for (byte = 0; byte < tensor->element_bytes; ++byte) whole |= (int64_t)*bytes++ << 8 * byte;
        reals[element] = (float)((whole ^ sign) - sign - tensor->zero_point) * scale_of(tensor, element);
    }
    return count;
}
