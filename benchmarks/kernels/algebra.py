"""Everyday kernels of linear algebra."""

import numpy as np
from kernel import Kernel, coefficients, result

from diastole import dsl
from diastole.dsl import i8, i16, i32

N = 256


def matmul_int8() -> Kernel:
    a, b = dsl.input("a", (N, N), i8), dsl.input("b", (N, N), i8)
    return Kernel(np.matmul, einsum=dsl.einsum("ik,kj->ij", a, b))


def matmul_int16() -> Kernel:
    a, b, k = dsl.input("a", (N, N), i16), dsl.input("b", (N, N), i16), dsl.axis(N)
    return Kernel(
        lambda a, b: (a @ b).astype(np.int32),
        sum=result((N, N), i32, lambda i, j: dsl.sum(a[i, k] * b[k, j], k, wrap=True)),
    )


def thin_matmul() -> Kernel:
    matrix = coefficients(4, 4)
    x, m = dsl.input("x", (8192, 4), i16), dsl.constant(matrix)
    return Kernel(
        lambda x: x @ matrix,
        terms=result(x.shape, i32, lambda i, j: sum(x[i, k] * m[k, j] for k in range(4))),
        einsum=dsl.einsum("ik,kj->ij", x, m),
    )


def matrix_vector() -> Kernel:
    a, x = dsl.input("a", (512, 512), i8), dsl.input("x", (512,), i8)
    return Kernel(np.matmul, einsum=dsl.einsum("ik,k->i", a, x))


def dot() -> Kernel:
    a, b = dsl.input("a", (65536,), i8), dsl.input("b", (65536,), i8)
    return Kernel(np.dot, einsum=dsl.einsum("k,k->", a, b))


def axpy() -> Kernel:
    x, y = dsl.input("x", (N * N,), i16), dsl.input("y", (N * N,), i16)
    return Kernel(
        lambda x, y: (x * 11585 >> 14) + y,
        elementwise=dsl.elementwise("z", i16, lambda a, b: (a * 11585 >> 14) + b, x, y),
    )


def outer() -> Kernel:
    a, b = dsl.input("a", (N,), i8), dsl.input("b", (N,), i8)
    return Kernel(np.outer, einsum=dsl.einsum("i,j->ij", a, b, dtype=i16))


def transpose_int16() -> Kernel:
    x = dsl.input("x", (N, N), i16)
    return Kernel(np.transpose, transpose=dsl.transpose(x))


def transpose_int32() -> Kernel:
    x = dsl.input("x", (N, N), i32)
    return Kernel(np.transpose, transpose=dsl.transpose(x))


def gram() -> Kernel:
    x = dsl.input("x", (1024, 64), i8)
    return Kernel(lambda x: x.T @ x, einsum=dsl.einsum("ki,kj->ij", x, x))


def distances() -> Kernel:
    a, b, k = dsl.input("a", (N, 64), i8), dsl.input("b", (N, 64), i8), dsl.axis(64)

    def expanded(i: dsl.Axis, j: dsl.Axis) -> dsl.Value:
        norms = dsl.sum(a[i, k] ** 2, k) + dsl.sum(b[j, k] ** 2, k)
        return norms - 2 * dsl.sum(a[i, k] * b[j, k], k)

    return Kernel(
        lambda a, b: ((a[:, None] - b) ** 2).sum(2),
        squares=result((N, N), i32, lambda i, j: dsl.sum((a[i, k] - b[j, k]) ** 2, k)),
        expanded=result((N, N), i32, expanded),
    )


def argmax() -> Kernel:
    x, k = dsl.input("x", (N, N), i8), dsl.axis(N)
    return Kernel(
        lambda x: x.argmax(1),
        packed=result((N,), i16, lambda i: 255 - (dsl.max((x[i, k] << 8) + 255 - k, k) & 255)),
    )


def polynomial() -> Kernel:
    x = dsl.input("x", (N * N,), i8)
    return Kernel(
        lambda x: np.polyval([3, -7, 11, 100], x),
        horner=dsl.elementwise("y", i32, lambda v: ((3 * v - 7) * v + 11) * v + 100, x),
        powers=dsl.elementwise("y", i32, lambda v: 3 * v**3 - 7 * v**2 + 11 * v + 100, x),
    )


def running_sum() -> Kernel:
    x, k = dsl.input("x", (N, N), i8), dsl.axis(N)
    return Kernel(
        lambda x: x.cumsum(1),
        masked=result((N, N), i16, lambda i, j: dsl.sum(dsl.select(k <= j, x[i, k], 0), k)),
    )


KERNELS = (
    matmul_int8, matmul_int16, thin_matmul, matrix_vector, dot, axpy, outer, transpose_int16,
    transpose_int32, gram, distances, argmax, polynomial, running_sum,
)  # fmt: skip
