import numpy as np
import pytest

from diastole.dsa.hardware import Hardware
from diastole.rtl.array import Array
from tests.rtl.bench import simulate


@pytest.mark.parametrize(("rows", "cols"), [(2, 2), (2, 8), (8, 2), (4, 4)])
def test_tiles_follow_each_other_without_a_bubble(rows, cols):
    """Every pass is as short as a tile's load, and the last one has the largest sums."""
    random, passes = np.random.default_rng(0), 4
    tiles = random.integers(-128, 128, (passes, rows, cols))
    xs = random.integers(-128, 128, (passes, rows, rows))
    tiles[-1] = xs[-1] = -128
    array, sums = Array(Hardware(rows=rows, cols=cols)), []
    first_x, latency = rows + 1, rows + cols - 1

    async def testbench(context):
        for cycle in range(first_x + passes * rows + latency):
            tile, step = divmod(cycle, rows)
            context.set(array.feed.swap, step == 0)
            context.set(array.feed.shift, (2 << step) - 1)
            for port, weight in zip(array.feed.w[0], tiles[tile % passes, -1 - step], strict=True):
                context.set(port, int(weight))
            row = xs.reshape(-1, rows)[(cycle - first_x) % (passes * rows)]
            for port, x in zip(array.feed.x, row, strict=True):
                context.set(port, int(x))
            sums.append([context.get(port) for port in array.sums])
            await context.tick()

    simulate(array, testbench)
    assert sums[first_x + latency :] == (xs @ tiles).reshape(-1, cols).tolist()
