import numpy as np
import pytest
from scipy import fft, ndimage, signal

from diastole.compiler.workloads.catalog import build


def run(name, **sizes):
    workload = build(name, **sizes)
    inputs = workload.random_inputs(0)
    return [
        array.astype(float) for array in (*inputs.values(), *workload.evaluate(inputs).values())
    ]


@pytest.mark.parametrize("taps", [32, 7])
def test_fir_equals_scipys_filter_with_rounded_taps(taps):
    x, y = run("fir", taps=taps, channels=2)
    design = signal.firwin(taps, 0.25)
    np.testing.assert_array_equal(y, signal.lfilter(np.rint(128 * design), 1, x, axis=0))
    np.testing.assert_allclose(y / 128, signal.lfilter(design, 1, x, axis=0), 0, 4)


@pytest.mark.parametrize("radius", [1, 2, 5])
def test_blur_is_a_gaussian_filter(radius):
    image, blurred = run("blur", height=40, width=31, radius=radius)
    expected = ndimage.gaussian_filter(
        image, radius / 2, mode="constant", radius=radius, axes=(0, 1)
    )
    np.testing.assert_allclose(blurred, expected, 0, 3)


def test_sobel_equals_scipys():
    image, edges = run("sobel", height=20, width=33)
    expected = sum(np.abs(ndimage.sobel(image, axis, mode="constant")) for axis in (0, 1))
    np.testing.assert_array_equal(edges, expected)


def test_dct_follows_scipys():
    image, coefficients = run("dct8x8", block_rows=16, block_columns=11)
    blocks = image.reshape(16, 8, 11, 8).swapaxes(1, 2)
    np.testing.assert_allclose(coefficients, fft.dctn(blocks, axes=(2, 3), norm="ortho"), 0, 2.5)


@pytest.mark.parametrize("size", [256, 13])
def test_dft_follows_the_fft(size):
    x, spectrum = (parts @ [1, 1j] for parts in run("dft", size=size))
    np.testing.assert_allclose(spectrum, fft.fft(x, norm="ortho"), 0, 2)
