"""Partial differential equations in fixed point, by finite differences on a square grid.

A grid holds the interior points. The walls lie one point outside it and are held at zero, which is
what a padded read gives. Time steps loop on the accelerator.
"""

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.ir import Array

FIELD = dsl.Fixed(14, dsl.i16)
"""Temperatures, displacements and potentials, from -2 to 2."""
FLOW = dsl.Fixed(20, dsl.i32)
"""The cavity's fields, in units of the grid's spacing and the lid's speed."""


def neighbours(grid: dsl.Tensor, i: dsl.Index, j: dsl.Index) -> dsl.Value:
    """The sum of the four points next to `grid[i, j]`."""
    walled = grid.padded(0)
    return walled[i - 1, j] + walled[i + 1, j] + walled[i, j - 1] + walled[i, j + 1]


def jacobi_sweep(name: str, guess: dsl.Tensor, source: dsl.Tensor) -> dsl.Tensor:
    """One sweep towards `-laplacian(u) = f`, where `source` is `f` times the spacing squared."""
    return dsl.compute(
        name,
        guess.shape,
        guess.dtype,
        lambda i, j: dsl.rounding_shift(neighbours(guess, i, j) + source[i, j], 2),
    )


def heat2d(size: int = 64, steps: int = 100) -> dsl.Workload:
    """Heat diffusion: a 5-point stencil on an int16 grid, with time steps of spacing**2 / 5."""

    def step(u: dsl.Tensor) -> dsl.Tensor:
        return dsl.compute(
            "heat", u.shape, u.dtype, lambda i, j: dsl.divide(neighbours(u, i, j) + u[i, j], 5)
        )

    initial = dsl.input("temperature", (size, size), FIELD.dtype)
    return dsl.Workload(dsl.iterate(step, initial, steps))


def wave2d(size: int = 64, steps: int = 50) -> dsl.Workload:
    """The wave equation by leapfrog steps, in each of which a wave moves half a grid point."""

    def step(now: dsl.Tensor, before: dsl.Tensor) -> tuple[dsl.Tensor, dsl.Tensor]:
        after = dsl.compute(
            "wave",
            now.shape,
            now.dtype,
            lambda i, j: dsl.rounding_shift(neighbours(now, i, j), 2) + now[i, j] - before[i, j],
        )
        return after, now

    def at_rest(generator: np.random.Generator) -> dict[str, Array]:
        surface = FIELD.quantize(generator.uniform(-0.25, 0.25, (size, size)))
        return {"now": surface, "before": surface}

    initial = [dsl.input(name, (size, size), FIELD.dtype) for name in ("now", "before")]
    now, before = dsl.iterate(step, initial, steps)
    return dsl.Workload({"next_now": now, "next_before": before}, sample=at_rest)


def poisson2d(size: int = 64, steps: int = 50) -> dsl.Workload:
    """Jacobi iteration for Poisson's equation, from a guess."""
    guess = dsl.input("guess", (size, size), FIELD.dtype)
    source = dsl.input("source", (size, size), FIELD.dtype)

    def charges(generator: np.random.Generator) -> dict[str, Array]:
        return {"source": FIELD.quantize(generator.uniform(-0.25, 0.25, (size, size)))}

    potential = dsl.iterate(lambda u: jacobi_sweep("potential", u, source), guess, steps)
    return dsl.Workload(potential, sample=charges)


def cavity(size: int = 31, steps: int = 20, sweeps: int = 4, reynolds: int = 100) -> dsl.Workload:
    """Lid-driven cavity flow in vorticity and stream function, with Jacobi sweeps in each step."""
    viscosity = (size + 1) / reynolds
    time_step = min(0.2 / viscosity, viscosity, 0.5)  # stable for diffusion and for advection
    last = size - 1

    def step(vorticity: dsl.Tensor, stream: dsl.Tensor) -> tuple[dsl.Tensor, dsl.Tensor]:
        def transported(i: dsl.Axis, j: dsl.Axis) -> dsl.Value:
            omega, psi = vorticity.padded(0), stream.padded(0)
            # Thom's formula gives the vorticity on a wall. The lid is above row 0 and moves right.
            wall = -2 * stream[i, j]
            north = dsl.select(i == 0, wall - FLOW.literal(2), omega[i - 1, j])
            south = dsl.select(i == last, wall, omega[i + 1, j])
            west = dsl.select(j == 0, wall, omega[i, j - 1])
            east = dsl.select(j == last, wall, omega[i, j + 1])
            along_x = FLOW.multiply(psi[i - 1, j] - psi[i + 1, j], east - west)
            along_y = FLOW.multiply(psi[i, j - 1] - psi[i, j + 1], north - south)
            laplacian = north + south + west + east - 4 * vorticity[i, j]
            diffusion = dsl.rescale(laplacian, viscosity * time_step)
            return vorticity[i, j] + diffusion - dsl.rescale(along_x + along_y, time_step / 4)

        moved = dsl.compute("vorticity", vorticity.shape, FLOW.dtype, transported)
        return moved, dsl.iterate(lambda psi: jacobi_sweep("stream", psi, moved), stream, sweeps)

    def nearly_still(generator: np.random.Generator) -> dict[str, Array]:
        return {name: FLOW.quantize(generator.normal(0, 0.01, (size, size))) for name in names}

    names = ("initial_vorticity", "initial_stream")
    initial = [dsl.input(name, (size, size), FLOW.dtype) for name in names]
    return dsl.Workload(dsl.iterate(step, initial, steps), sample=nearly_still)
