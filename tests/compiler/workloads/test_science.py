import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from diastole.compiler.workloads.catalog import build
from diastole.compiler.workloads.science import FIELD, FLOW

CROSS = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])


def solve(name, *fields, form=FIELD, **sizes):
    workload = build(name, size=len(fields[0]), **sizes)
    inputs = {t.name: form.quantize(x) for t, x in zip(workload.inputs, fields, strict=True)}
    return [form.dequantize(output) for output in workload.evaluate(inputs).values()]


def mode(size, down, across):
    places = np.pi * np.arange(1, size + 1) / (size + 1)
    return np.outer(np.sin(down * places), np.sin(across * places))


def laplacian(grid):
    return ndimage.convolve(grid, CROSS, mode="constant")


def test_heat_approaches_the_analytic_solution_as_the_grid_is_refined():
    errors = []
    for cells in (8, 16, 32):
        steps = cells**2 // 32
        initial = 1.9 * mode(cells - 1, 2, 3)
        exact = initial * np.exp(-(2**2 + 3**2) * np.pi**2 * steps / (5 * cells**2))
        errors.append(np.abs(solve("heat2d", initial, steps=steps)[0] - exact).max())
    # Second order: halving the spacing quarters the error.
    assert errors[0] > 3.5 * errors[1] > 3.5**2 * errors[2]
    assert errors[2] < 0.005


def test_a_standing_wave_swings_at_its_analytic_frequency():
    size, steps = 31, 60
    shape = mode(size, 1, 2)
    angle = np.pi * np.hypot(1, 2) / (size + 1) / 2
    now, before = solve("wave2d", shape, shape * np.cos(angle), steps=steps)
    np.testing.assert_allclose(now, shape * np.cos(angle * steps), 0, 0.005)
    np.testing.assert_allclose(before, shape * np.cos(angle * (steps - 1)), 0, 0.005)


def test_jacobi_converges_to_a_direct_solution():
    size = 15
    source = np.random.default_rng(0).uniform(-0.2, 0.3, (size, size))
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size))
    exact = spsolve(sparse.kronsum(line, line).tocsc(), source.ravel()).reshape(size, size)
    (potential,) = solve("poisson2d", np.zeros((size, size)), source, steps=500)
    assert np.abs(exact).max() > 0.5
    np.testing.assert_allclose(potential, exact, 0, 0.002)


def test_the_cavity_settles_into_a_steady_solution_of_navier_stokes():
    size, reynolds = 15, 40
    still = np.zeros((size, size))
    vorticity, stream = solve(
        "cavity", still, still, form=FLOW, steps=500, sweeps=3, reynolds=reynolds
    )
    psi, omega = np.pad(stream, 1), np.pad(vorticity, 1)
    omega[0], omega[-1] = -2 * psi[1] - 2, -2 * psi[-2]
    omega[:, 0], omega[:, -1] = -2 * psi[:, 1], -2 * psi[:, -2]
    (psi_down, psi_right), (omega_down, omega_right) = np.gradient(psi), np.gradient(omega)
    advection = (-psi_down * omega_right + psi_right * omega_down)[1:-1, 1:-1]
    diffusion = (size + 1) / reynolds * laplacian(omega)[1:-1, 1:-1]
    assert np.abs(advection).max() > 0.05
    np.testing.assert_allclose(advection, diffusion, 0, 1e-4)
    np.testing.assert_allclose(laplacian(stream), -vorticity, 0, 1e-4)
    # One clockwise vortex, above the centre and carried downstream by the lid.
    row, column = np.unravel_index(stream.argmin(), stream.shape)
    assert row < size // 2 < column
    assert -0.11 < stream.min() / (size + 1) < -0.09
