"""Cutting the layers of a table that is too large for the accelerator's memory into pieces.

Equal pieces take turns in the same memory, as they would if a host fed them in.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

from diastole.compiler.importers import limits
from diastole.compiler.importers.table_rows import CONVOLUTION, GEMM, Row
from diastole.dsa.errors import UserError

TABLE_BYTES = 3 << 30
"""What all tensors together may take of the 32-bit address space."""
PIECE_BYTES = 64 << 20
MOST_PIECES = 1 << 12
_OUTPUT_ROWS = "output rows"


def fit_together(rows: Sequence[Row]) -> bool:
    """Whether every layer can lie in memory whole, all at once."""
    sizes = [size for row in rows for size in _tensor_bytes(row)]
    return max(sizes, default=0) <= limits.MAX_TENSOR_ELEMENTS and sum(sizes) <= TABLE_BYTES


def cut(row: Row) -> list[tuple[Row, int]]:
    """Each different piece of a layer, and how many there are of it. No sum is cut."""
    whole = _divisible(row)
    piece = dict(whole)

    def size_bytes(counts: Mapping[str, int]) -> int:
        return sum(_tensor_bytes(_resized(row, counts)))

    while size_bytes(piece) > PIECE_BYTES and max(piece.values()) > 1:
        halved = ({**piece, key: -(-count // 2)} for key, count in piece.items() if count > 1)
        piece = min(halved, key=size_bytes)
        if math.prod(whole[key] // count for key, count in piece.items()) > MOST_PIECES:
            raise UserError(
                f"the layer is over the limit of {MOST_PIECES:,} pieces of {PIECE_BYTES >> 20} "
                "MiB. Use a smaller batch or input."
            )
    if piece == whole:
        return [(row, 1)]
    sides = [
        [side for side in ((count, whole[key] // count), (whole[key] % count, 1)) if side[0]]
        for key, count in piece.items()
    ]
    pieces = []
    for chosen in itertools.product(*sides):
        counts, times = zip(*chosen, strict=True)
        pieces.append((_resized(row, dict(zip(piece, counts, strict=True))), math.prod(times)))
    return pieces


def _divisible(row: Row) -> dict[str, int]:
    """The sizes along which a layer's outputs are independent."""
    sizes, batch = row.sizes, row.sizes.get("batch", 1)
    if GEMM[0] in sizes:
        return {"batch": batch, "M": sizes["M"], "N": sizes["N"]}
    return {"batch": batch, _OUTPUT_ROWS: _output_sides(row)[0], "filters": sizes["filters"]}


def _resized(row: Row, counts: Mapping[str, int]) -> Row:
    sizes = {**row.sizes, **counts}
    if rows := sizes.pop(_OUTPUT_ROWS, 0):
        sizes["IFMAP height"] = (rows - 1) * sizes["stride"] + sizes["filter height"]
    return dataclasses.replace(row, sizes=sizes)


def _output_sides(row: Row) -> tuple[int, int]:
    height, width, r, s, _, _, down = (row.sizes[key] for key in CONVOLUTION)
    across = row.sizes.get("stride width", down)
    return max(1, -(-(height - r) // down) + 1), max(1, -(-(width - s) // across) + 1)


def _tensor_bytes(row: Row) -> tuple[int, int, int]:
    """Of the input, the weights and the output."""
    batch = row.sizes.get("batch", 1)
    if GEMM[0] in row.sizes:
        m, n, k = (row.sizes[key] for key in GEMM)
        return batch * m * k, n * k, batch * m * n
    height, width, r, s, channels, filters, _ = (row.sizes[key] for key in CONVOLUTION)
    results = filters * channels if "DP" in row.name else filters
    places = batch * math.prod(_output_sides(row))
    return batch * height * width * channels, filters * r * s * channels, places * results
