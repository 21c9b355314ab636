"""Sums that meet at one row of the accumulator sooner than its SRAM can return them."""

import numpy as np
import pytest

from diastole.dsa import isa
from diastole.dsa.isa import Place, Span, Storage
from diastole.sim.verilator.harness import Job, run_many
from tests.sim.programs import X, bank, load, program, store, stream, vector

SUMS = Place(0, 0, 1)


def product(passes_apart, accumulate):
    """Two passes of four rows of X, times its first 4 x 8 bytes. A row of sums is two vectors."""
    x_strides, out_strides = (4, 0, 16, 0, 0, 0), (2, 0, 2 * passes_apart, 0, 0, 0)
    operands = (bank(0), x_strides, bank(1), (0,) * 4, 8, SUMS, out_strides)
    spans = (Span(4, 4, 2), Span(8, 8, 2))
    return isa.Matrix((4, 1, 2, 1, 1, 1), *operands, *spans, accumulate=accumulate)


def revisiting_job(gap_cycles):
    """The second pass begins at the row that the first reached `gap_cycles` before."""
    out = stream(bank(2), 16, storage=Storage.I32)
    instructions = (
        load(bank(1)),
        product(4, accumulate=False),
        product(4 - gap_cycles, accumulate=True),
        vector((16,), out, stream(SUMS, 1, storage=Storage.ACCUMULATOR)),
        store(bank(2)),
    )
    return Job(program(*instructions, dtype="int32"), {"x": X})


@pytest.mark.parametrize("gap_cycles", [1, 2, 3])
def test_no_sum_is_lost_however_soon_its_row_returns(gap_cycles):
    sums = X[:32].reshape(8, 4).astype(np.int32) @ X[:32].reshape(4, 8)
    expected = sums.copy()
    expected[:4] += sums[:4]
    expected[4 - gap_cycles : 8 - gap_cycles] += sums[4:]
    (run,) = run_many([revisiting_job(gap_cycles)])
    assert run.outputs["y"].tolist() == expected.ravel().tolist()
