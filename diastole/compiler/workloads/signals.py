"""Filters and transforms of signals and images. Samples are int8, and edges are padded with 0."""

import math

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.ir import Array
from diastole.dsa.errors import UserError

TAP_FORMAT = dsl.Fixed(7, dsl.i8)
FIR_CUTOFF = 0.25
"""As a fraction of the Nyquist frequency."""
MOST_TAPS = 1 << 20


def fir(samples: int = 4096, taps: int = 32, channels: int = 1) -> dsl.Workload:
    """A causal low-pass FIR filter; the result has 7 fraction bits."""
    signal = dsl.input("signal", (samples, channels), dsl.i8)
    _check_taps(taps)
    ideal = np.sinc(FIR_CUTOFF * (np.arange(taps) - (taps - 1) / 2)) * np.hamming(taps)
    response = dsl.constant(TAP_FORMAT.quantize(ideal / ideal.sum()), name="response")
    past, k = signal.padded(0), dsl.axis(taps, "k")
    filtered = dsl.compute(
        "filtered", signal.shape, dsl.i16, lambda n, c: dsl.sum(past[n - k, c] * response[k], k)
    )
    return dsl.Workload(filtered)


def blur(height: int = 96, width: int = 96, channels: int = 3, radius: int = 2) -> dsl.Workload:
    """A separable Gaussian blur whose standard deviation is half its radius."""
    image = dsl.input("image", (height, width, channels), dsl.i8)
    _check_taps(2 * radius + 1)
    bell = np.exp(-2 * (np.arange(-radius, radius + 1) / radius) ** 2)
    # Rounding the running total keeps the gain at exactly 1, however many taps there are.
    totals = np.rint(np.cumsum(bell) / bell.sum() / TAP_FORMAT.scale).astype(int)
    taps = dsl.constant(np.diff(totals, prepend=0), dsl.i8, name="taps")
    k = dsl.axis(2 * radius + 1, "k")
    across = dsl.compute(
        "across",
        image.shape,
        dsl.i16,
        lambda y, x, c: dsl.sum(image.padded(0)[y, x + k - radius, c] * taps[k], k),
    )

    def down(y: dsl.Axis, x: dsl.Axis, c: dsl.Axis) -> dsl.Value:
        total = dsl.sum(across.padded(0)[y + k - radius, x, c] * taps[k], k)
        return dsl.rounding_shift(total, 2 * TAP_FORMAT.fraction_bits)

    return dsl.Workload(dsl.compute("blurred", image.shape, dsl.i8, down))


def sobel(height: int = 128, width: int = 128) -> dsl.Workload:
    """Sobel edge strength: the sum of the magnitudes of both derivatives."""
    image = dsl.input("image", (height, width), dsl.i8)
    slope = np.outer([1, 2, 1], [-1, 0, 1])
    r, s = dsl.axis(3, "r"), dsl.axis(3, "s")

    def derivative(name: str, weights: Array) -> dsl.Tensor:
        kernel = dsl.constant(weights, name=f"{name}_kernel")
        return dsl.compute(
            name,
            image.shape,
            dsl.i16,
            lambda y, x: dsl.sum(image.padded(0)[y + r - 1, x + s - 1] * kernel[r, s], (r, s)),
        )

    derivatives = derivative("along_x", slope), derivative("along_y", slope.T)
    return dsl.Workload(
        dsl.elementwise("edges", dsl.i16, lambda a, b: abs(a) + abs(b), *derivatives)
    )


def dct8x8(block_rows: int = 16, block_columns: int = 16) -> dsl.Workload:
    """The orthonormal 8x8 DCT-II of each block of an image, as in JPEG."""
    image = dsl.input("image", (8 * block_rows, 8 * block_columns), dsl.i8)
    n = np.arange(8)
    cosines = np.cos(np.pi * np.outer(n, 2 * n + 1) / 16) * np.sqrt(np.where(n, 2, 1) / 8)[:, None]
    # One product with all 64 patterns stays in int8. The second of two 1-D passes would not.
    form = dsl.Fixed(9, dsl.i8)
    patterns = dsl.constant(form.quantize(np.einsum("ur,vs->uvrs", cosines, cosines)), name="basis")
    r, s = dsl.axis(8, "r"), dsl.axis(8, "s")

    def coefficient(y: dsl.Axis, x: dsl.Axis, u: dsl.Axis, v: dsl.Axis) -> dsl.Value:
        total = dsl.sum(image[8 * y + r, 8 * x + s] * patterns[u, v, r, s], (r, s))
        return dsl.rounding_shift(total, form.fraction_bits)

    shape = (block_rows, block_columns, 8, 8)
    return dsl.Workload(dsl.compute("coefficients", shape, dsl.i16, coefficient))


def dft(size: int = 256, batch: int = 32) -> dsl.Workload:
    """The unitary DFT of complex signals, as one real matrix product."""
    signal = dsl.input("signal", (batch, size, 2), dsl.i8)
    form = dsl.Quantization(1 / 127)

    def rotations() -> Array:
        angles = 2 * np.pi * (np.outer(np.arange(size), np.arange(size)) % size) / size
        cos, sin = form.quantize(np.cos(angles)), form.quantize(np.sin(angles))
        return np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 3, 1)

    twiddles = dsl.lazy_constant("twiddles", (size, 2, size, 2), dsl.i8, rotations)
    n, part = dsl.axis(size, "n"), dsl.axis(2, "part")

    def spectrum(b: dsl.Axis, k: dsl.Axis, out: dsl.Axis) -> dsl.Value:
        total = dsl.sum(signal[b, n, part] * twiddles[n, part, k, out], (n, part))
        return dsl.rescale(total, form.scale / math.sqrt(size))

    return dsl.Workload(dsl.compute("spectrum", signal.shape, dsl.i16, spectrum))


def _check_taps(taps: int) -> None:
    """A filter's taps are worked out at once, in floating point."""
    if taps > MOST_TAPS:
        raise UserError(f"A filter of {taps:,} taps is over the limit of {MOST_TAPS:,}.")
