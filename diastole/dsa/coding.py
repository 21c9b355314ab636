"""The lossless code for weights that a `coded` load expands.

Bytes go in *groups* of two beats' worth. A group keeps only as many bits of each byte as its
widest signed value needs, from 4 to 8, as that many *planes* of one bit a byte, the lowest first.
A plane is a quarter of a beat, so a beat completes at most one group and a load's time stays its
beats. Planes follow each other with no regard for beats.

Whenever no width is left, at the start too, the next beat is a *header* instead: the widths of the
next groups, less 4, in three bits each. Anything may follow the last group.
"""

import numpy as np
import numpy.typing as npt

PLANES_PER_BEAT = 4
LEAST_WIDTH, MOST_WIDTH = 4, 8
WIDTH_BITS = 3

Bytes = npt.NDArray[np.uint8]
_WIDTHS = np.array(
    [max(LEAST_WIDTH, min(byte, 255 - byte).bit_length() + 1) for byte in range(256)], np.uint8
)


def group_bytes(bus_bytes: int) -> int:
    """How many bytes share a width."""
    return 2 * bus_bytes


def header_groups(bus_bytes: int) -> int:
    """How many widths one header holds."""
    return 8 * bus_bytes // WIDTH_BITS


def coded_beats(runs: npt.NDArray[np.generic], bus_bytes: int) -> npt.NDArray[np.int64]:
    """The length of the code of each run of bytes along the last axis, without making it."""
    widths = _WIDTHS[_groups(runs.view(np.uint8), bus_bytes)].max(axis=-1)
    headers = -(-widths.shape[-1] // header_groups(bus_bytes))
    return np.asarray(headers - (-widths.sum(axis=-1, dtype=np.int64) // PLANES_PER_BEAT))


def encode(run: bytes, bus_bytes: int) -> bytes:
    """The code of `run`, in whole beats."""
    groups = _groups(np.frombuffer(run, np.uint8), bus_bytes)
    widths = _WIDTHS[groups].max(axis=-1)
    planes = np.unpackbits(groups[:, None, :], axis=1, bitorder="little")
    beats = _beats(planes[np.arange(MOST_WIDTH) < widths[:, None]].reshape(-1), bus_bytes)

    per_header = header_groups(bus_bytes)
    codes = np.pad(widths - LEAST_WIDTH, (0, -len(widths) % per_header))
    bits = np.unpackbits(codes[:, None], axis=1, count=WIDTH_BITS, bitorder="little")
    headers = np.packbits(bits.reshape(-1, per_header * WIDTH_BITS), axis=1, bitorder="little")
    planes_before = (np.cumsum(widths, dtype=np.int64) - widths)[::per_header]
    return np.insert(beats, -(-planes_before // PLANES_PER_BEAT), headers, axis=0).tobytes()


def decode(code: Bytes, size_bytes: int, bus_bytes: int) -> Bytes:
    """The first `size_bytes` that the beats of `code` expand to. ValueError if there are fewer."""
    beats = np.unpackbits(code.reshape(-1, bus_bytes), axis=1, bitorder="little")
    per_header, count = header_groups(bus_bytes), -(-size_bytes // group_bytes(bus_bytes))
    fields = beats[:, : per_header * WIDTH_BITS].reshape(len(beats), per_header, WIDTH_BITS)
    headers: list[int] = []
    widths: list[int] = []
    planes = beat = 0
    while len(widths) < count and beat < len(beats):
        headers.append(beat)
        more = (fields[beat] @ (1, 2, 4) + LEAST_WIDTH)[: count - len(widths)].tolist()
        widths += more
        planes += sum(more)
        beat = len(headers) - (-planes // PLANES_PER_BEAT)
    if len(widths) < count or beat > len(beats) or max(widths) > MOST_WIDTH:
        raise ValueError(f"its {len(beats)} beats are not the code of {size_bytes} bytes")
    stream = np.delete(beats, headers, axis=0).reshape(-1, group_bytes(bus_bytes))
    width = np.array(widths)[:, None]
    chosen = np.cumsum(width, axis=0) - width + np.minimum(np.arange(MOST_WIDTH), width - 1)
    return np.packbits(stream[chosen], axis=1, bitorder="little").reshape(-1)[:size_bytes]


def _groups(runs: Bytes, bus_bytes: int) -> Bytes:
    size = group_bytes(bus_bytes)
    padding = [(0, 0)] * (runs.ndim - 1) + [(0, -runs.shape[-1] % size)]
    return np.pad(runs, padding).reshape(*runs.shape[:-1], -1, size)


def _beats(bits: Bytes, bus_bytes: int) -> Bytes:
    packed = np.packbits(bits, bitorder="little")
    return np.pad(packed, (0, -len(packed) % bus_bytes)).reshape(-1, bus_bytes)
