"""Everyday kernels on radio samples. A complex sample is two neighbouring integers."""

import numpy as np
from kernel import Array, Kernel, coefficients, result, windows

from diastole import dsl
from diastole.dsl import i8, i16, i32

N = 16384


def _complex(x: Array) -> Array:
    return np.asarray(x[..., 0] + 1j * x[..., 1])


def _pairs(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1).astype(np.int64)


def complex_product() -> Kernel:
    a, b, k = dsl.input("a", (N, 2), i16), dsl.input("b", (N, 2), i16), dsl.axis(2)
    signs = dsl.constant([[1, -1], [1, 1]])

    def selected(i: dsl.Axis, c: dsl.Axis) -> dsl.Value:
        real = a[i, 0] * b[i, 0] - a[i, 1] * b[i, 1]
        return dsl.select(c == 0, real, a[i, 0] * b[i, 1] + a[i, 1] * b[i, 0]) >> 15

    def summed(i: dsl.Axis, c: dsl.Axis) -> dsl.Value:
        return dsl.sum(a[i, k] * b[i, (k + c) % 2] * signs[c, k], k, wrap=True) >> 15

    return Kernel(
        lambda a, b: _pairs(_complex(a) * _complex(b)) >> 15,
        select=result((N, 2), i16, selected),
        sum=result((N, 2), i16, summed),
    )


def power() -> Kernel:
    x, c = dsl.input("x", (N, 2), i8), dsl.axis(2)
    return Kernel(
        lambda x: (x * x).sum(1) >> 1,
        terms=result((N,), i16, lambda i: x[i, 0] ** 2 + x[i, 1] ** 2 >> 1),
        sum=result((N,), i16, lambda i: dsl.sum(x[i, c] ** 2, c) >> 1),
    )


def fm_discriminator() -> Kernel:
    x = dsl.input("x", (N + 1, 2), i8)
    return Kernel(
        lambda x: _pairs(_complex(x[1:]) * _complex(x[:-1]).conj())[:, 1],
        terms=result((N,), i16, lambda i: x[i + 1, 1] * x[i, 0] - x[i + 1, 0] * x[i, 1]),
    )


def decimate() -> Kernel:
    taps = coefficients(48)
    x, w, k = dsl.input("x", (4 * N + 44,), i8), dsl.constant(taps), dsl.axis(48)
    return Kernel(
        lambda x: windows(x, 48)[::4] @ taps >> 10,
        terms=result((N,), i8, lambda i: sum(x[4 * i + n] * w[n] for n in range(48)) >> 10),
        sum=result((N,), i8, lambda i: dsl.sum(x[4 * i + k] * w[k], k) >> 10),
    )


def interpolate() -> Kernel:
    taps = coefficients(48)
    x, w, k = dsl.input("x", (N // 4 + 11,), i8), dsl.constant(taps), dsl.axis(12)
    phases = result((N // 4, 4), i8, lambda i, p: dsl.sum(x[i + k] * w[4 * k + p], k) >> 9)
    return Kernel(
        lambda x: (windows(x, 12) @ taps.reshape(12, 4) >> 9).reshape(-1),
        index=result((N,), i8, lambda i: dsl.sum(x[i // 4 + k] * w[4 * k + i % 4], k) >> 9),
        phases=dsl.reshape(phases, (N,)),
    )


def preamble_search() -> Kernel:
    x, code, k = dsl.input("x", (N + 126,), i8), dsl.input("code", (127,), i8), dsl.axis(127)
    return Kernel(np.correlate, sum=result((N,), i32, lambda i: dsl.sum(x[i + k] * code[k], k)))


def dft_64() -> Kernel:
    turns = np.exp(-2j * np.pi * np.outer(np.arange(64), np.arange(64)) / 64)
    twiddles = _pairs(np.round(127 * np.stack([turns, 1j * turns], 1)))
    x, w = dsl.input("x", (256, 64, 2), i8), dsl.constant(twiddles)
    return Kernel(
        lambda x: np.einsum("bnc,nckd->bkd", x, twiddles),
        einsum=dsl.einsum("bnc,nckd->bkd", x, w),
    )


def bit_reversal() -> Kernel:
    order = np.array([int(f"{n:010b}"[::-1], 2) for n in range(1024)])
    x = dsl.input("x", (16, 1024, 2), i16)
    return Kernel(lambda x: x[:, order], gather=dsl.gather(x, dsl.constant(order), 1))


def cyclic_prefix() -> Kernel:
    x = dsl.input("x", (64, 256, 2), i16)
    tail = dsl.compute("tail", (64, 32, 2), i16, lambda s, n, c: x[s, n + 224, c])
    return Kernel(
        lambda x: np.concatenate([x[:, -32:], x], 1),
        index=result((64, 288, 2), i16, lambda s, n, c: x[s, (n + 224) % 256, c]),
        concatenate=dsl.concatenate([tail, x], 1),
    )


def block_interleaver() -> Kernel:
    x = dsl.input("x", (N,), i8)
    return Kernel(
        lambda x: x.reshape(64, 256).T.reshape(-1),
        index=result((N,), i8, lambda i: x[i % 64 * 256 + i // 64]),
        transpose=dsl.reshape(dsl.transpose(dsl.reshape(x, (64, 256))), (N,)),
    )


KERNELS = (
    complex_product, power, fm_discriminator, decimate, interpolate, preamble_search, dft_64,
    bit_reversal, cyclic_prefix, block_interleaver,
)  # fmt: skip
