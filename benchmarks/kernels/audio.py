"""Everyday kernels on sound."""

import numpy as np
from kernel import Array, Kernel, coefficients, result, windows

from diastole import dsl
from diastole.dsl import i8, i16, i32

N = 16384


def _fir(dtype: dsl.DType, taps: Array, shift: int) -> Kernel:
    x, w, k = dsl.input("x", (N,), dtype), dsl.constant(taps), dsl.axis(len(taps))
    p = x.padded(0)
    return Kernel(
        lambda x: np.convolve(x, taps)[:N] >> shift,
        terms=result(
            (N,), dtype, lambda i: sum(p[i - n] * int(v) for n, v in enumerate(taps)) >> shift
        ),
        sum=result((N,), dtype, lambda i: dsl.sum(p[i - k] * w[k], k) >> shift),
    )


def fir_1000_int8() -> Kernel:
    return _fir(i8, coefficients(1000), 12)


def fir_63_int16() -> Kernel:
    return _fir(i16, coefficients(63, most=1000), 13)


def pre_emphasis() -> Kernel:
    x = dsl.input("x", (N,), i16)
    return Kernel(
        lambda x: x - (np.pad(x, (1, 0))[:-1] * 31785 >> 15),
        terms=result((N,), i16, lambda i: x[i] - (x.padded(0)[i - 1] * 31785 >> 15)),
    )


def moving_average() -> Kernel:
    x, k = dsl.input("x", (N + 31,), i16), dsl.axis(32)
    return Kernel(
        lambda x: windows(x, 32).sum(1) >> 5,
        terms=result((N,), i16, lambda i: sum(x[i + n] for n in range(32)) >> 5),
        sum=result((N,), i16, lambda i: dsl.sum(x[i + k], k) >> 5),
    )


def stereo_to_mono() -> Kernel:
    x, c = dsl.input("x", (N, 2), i16), dsl.axis(2)
    return Kernel(
        lambda x: x.sum(1) >> 1,
        terms=result((N,), i16, lambda i: x[i, 0] + x[i, 1] >> 1),
        sum=result((N,), i16, lambda i: dsl.sum(x[i, c], c) >> 1),
    )


def interleave() -> Kernel:
    left, right = dsl.input("left", (N,), i16), dsl.input("right", (N,), i16)
    return Kernel(
        lambda left, right: np.stack([left, right], 1),
        select=result((N, 2), i16, lambda i, c: dsl.select(c == 0, left[i], right[i])),
        concatenate=dsl.concatenate([dsl.reshape(x, (N, 1)) for x in (left, right)], 1),
    )


def resample() -> Kernel:
    x, places = dsl.input("x", (44100,), i16), np.arange(16000) * 441 // 160
    return Kernel(
        lambda x: x[places],
        index=result((16000,), i16, lambda i: x[i * 441 // 160]),
        gather=dsl.gather(x, dsl.constant(places)),
    )


def resample_linear() -> Kernel:
    """From 44.1 to 48 kHz."""
    x = dsl.input("x", (14701,), i16)
    at, part = np.divmod(np.arange(16000) * 147, 160)

    def element(i: dsl.Axis) -> dsl.Value:
        first, second = x[i * 147 // 160], x[i * 147 // 160 + 1]
        return first + ((second - first) * (i * 147 % 160) * 51 >> 13)

    return Kernel(
        lambda x: x[at] + ((x[at + 1] - x[at]) * part * 51 >> 13),
        index=result((16000,), i16, element),
    )


def windowed_frames() -> Kernel:
    hann = np.rint(32767 * np.hanning(400)).astype(int)
    x, w = dsl.input("x", (16240,), i16), dsl.constant(hann)
    return Kernel(
        lambda x: windows(x, 400)[::160] * hann >> 15,
        index=result((100, 400), i16, lambda t, n: x[160 * t + n] * w[n] >> 15),
    )


def frame_energy() -> Kernel:
    x, n = dsl.input("x", (N,), i16), dsl.axis(256)
    return Kernel(
        lambda x: (x * x >> 8).reshape(-1, 256).sum(1),
        sum=result((N // 256,), i32, lambda t: dsl.sum(x[256 * t + n] ** 2 >> 8, n)),
    )


def mel_filters() -> Kernel:
    bank = abs(coefficients(257, 40))
    x, w = dsl.input("x", (100, 257), i16), dsl.constant(bank)
    return Kernel(lambda x: x @ bank, einsum=dsl.einsum("tk,km->tm", x, w))


def autocorrelation() -> Kernel:
    x, n = dsl.input("x", (4096,), i8), dsl.axis(4096)
    p = x.padded(0)
    return Kernel(
        lambda x: windows(np.pad(x, (0, 255)), 4096) @ x,
        ahead=result((256,), i32, lambda lag: dsl.sum(x[n] * p[n + lag], n)),
        behind=result((256,), i32, lambda lag: dsl.sum(p[n - lag] * x[n], n)),
    )


def reverse() -> Kernel:
    x = dsl.input("x", (N,), i16)
    return Kernel(lambda x: x[::-1], index=result((N,), i16, lambda i: x[N - 1 - i]))


def mix() -> Kernel:
    gains = coefficients(8, most=4000)
    x, w, t = dsl.input("x", (8, N), i16), dsl.constant(gains), dsl.axis(8)
    return Kernel(
        lambda x: gains @ x >> 14,
        terms=result((N,), i16, lambda i: sum(x[n, i] * int(gains[n]) for n in range(8)) >> 14),
        sum=result((N,), i16, lambda i: dsl.sum(x[t, i] * w[t], t) >> 14),
    )


KERNELS = (
    fir_1000_int8, fir_63_int16, pre_emphasis, moving_average, stereo_to_mono, interleave,
    resample, resample_linear, windowed_frames, frame_energy, mel_filters, autocorrelation,
    reverse, mix,
)  # fmt: skip
