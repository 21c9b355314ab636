"""Putting groups of nests into loops over their bands."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.stages import Begin, End, OnVector, Stage, dense, storage
from diastole.compiler.nest.lowering import lower_stage
from diastole.compiler.nest.nest import Bound, Nest, Operand
from diastole.compiler.schedule.bands import Banding, Window, named, overreach
from diastole.compiler.schedule.outline import PIECE_SUFFIX, Halo, Item, Margins, Outline
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware

HALO_SUFFIX = PIECE_SUFFIX + "_halo"


def in_bands(outline: Outline, chosen: Sequence[Banding], hardware: Hardware) -> Outline:
    """The outline with each group in a loop over its bands."""
    replaced: dict[Item, list[Item]] = {}
    margins: dict[ir.Tensor, Margins] = {}
    band_tensors: set[ir.Tensor] = set()
    staggered: set[ir.Tensor] = set()
    halos: dict[ir.Tensor, Halo] = {}
    bands = tuple(named(outline, banding) for banding in chosen)
    for banding in chosen:
        loop = _BandLoop(outline, banding, hardware)
        for nest in loop.nests:
            if nest in replaced:
                raise UserError(f"Stage {nest.stage.name!r} is in two sets of bands. Remove one.")
            replaced[nest] = loop.items() if nest is loop.nests[0] else []
        for tensor, more in loop.margins():
            margins[tensor] = Margins(*map(max, more, margins.get(tensor, more)))
        band_tensors.update(part.tensor for parts in loop.buffers for part in parts.values())
        if loop.lead_size:
            band_tensors.update(part.tensor for part in loop.lead_buffers.values())
        if banding.staggered:
            staggered.update(
                parts[loop.nests[0].operands[-1].tensor].tensor for parts in loop.buffers
            )
        halos |= loop.halos
    items = tuple(each for item in outline.items for each in replaced.get(item, [item]))
    tensors = frozenset(band_tensors), frozenset(staggered)
    origins = tuple(
        number
        for number, nest in enumerate(outline.nests)
        for item in replaced.get(nest, [nest])
        if isinstance(item, Nest)
    )
    return Outline(outline.graph, items, bands, *tensors, margins, halos, origins)


class _Part(NamedTuple):
    """Holds one band of a tensor."""

    tensor: ir.Tensor
    start_byte: int


class _BandLoop:
    def __init__(self, outline: Outline, banding: Banding, hardware: Hardware) -> None:
        self.group, self.size, self.staggered = banding
        self.outline, self.hardware, stages = outline, hardware, banding.group.stages
        self.nests = outline.nests[stages.start : stages.stop]
        self.windows, self.count = self.group.windows, self.group.count(self.size, self.staggered)
        self.lead_size = self.group.lead_size(self.size, self.staggered)
        self.lead_windows = self.group.lead or self.windows
        self.depth = len(outline.loops_around[stages.start])
        self.buffers = [self._parts(self.windows, self.size) for _ in range(1 + self.staggered)]
        """Staggered bands alternate between two sets."""
        self.lead_buffers = self._parts(self.lead_windows, self.lead_size)
        self.halos: dict[ir.Tensor, Halo] = {}

    def _parts(self, windows: Sequence[Window], size: int) -> dict[ir.Tensor, _Part]:
        parts = {}
        for nest, window in zip(self.nests[:-1], windows, strict=False):
            result = nest.operands[-1]
            pitch = result.size_bytes(result.strides[window.loop])
            if (rows := window.kept + window.extent(size)) > 0:
                part = ir.Tensor(result.tensor.name, (rows, pitch), ir.DType.I8)
                parts[result.tensor] = _Part(part, (window.start - window.kept) * pitch)
        return parts

    def margins(self) -> Iterator[tuple[ir.Tensor, Margins]]:
        """A nest that runs ahead ends with one band too many."""
        for place, (nest, window) in enumerate(zip(self.nests, self.lead_windows, strict=True)):
            count = self.count + (self.staggered and not place)
            for number, operand in enumerate(nest.operands):
                more = overreach(nest, number, window, self.lead_size + count * self.size)
                if operand.tensor not in self.buffers[0] and any(more):
                    yield operand.tensor, more

    def items(self) -> list[Item]:
        places = range(len(self.nests))
        if self.staggered:
            pair = (self._band(place, band + (not place), 2) for band in (0, 1) for place in places)
            return [self._band(0, 0, 0), Begin(self.count // 2), *pair, End()]
        body: list[Item] = []
        for place in places:
            body += [self._band(place, 0, 1), *self._rolls(place)]
        lead = self._lead() if self.group.has_lead(self.size) else ()
        return [*lead, Begin(self.count), *body, End()]

    def _rolls(self, place: int) -> Iterator[Nest]:
        """The copies of the halos that a nest is the last to read."""
        for nest, window in zip(self.nests, self.windows, strict=True):
            whole = nest.operands[-1].tensor
            if window.kept and self.outline.uses[whole][-1][0] == self.group.stages[place]:
                part = self.buffers[0][whole].tensor
                copy = self._copy(nest.stage, HALO_SUFFIX, part, part, window.kept)
                self.halos[part] = Halo(window.kept * part.shape[1], copy)
                yield copy

    def _lead(self) -> Iterator[Nest]:
        """The band before the loop. Even with a size of 0, it computes the halos that roll."""
        size, parts = self.lead_size, self.lead_buffers
        for nest, window, rolling in zip(self.nests, self.lead_windows, self.windows, strict=True):
            if window.extent(size) > 0:
                yield self._cut(nest, f"{PIECE_SUFFIX}0", window, size, parts, 0, 0)
            if rolling.kept:
                source, buffer = (
                    p[nest.operands[-1].tensor].tensor for p in (parts, *self.buffers)
                )
                yield self._copy(nest.stage, f"{HALO_SUFFIX}0", source, buffer, rolling.kept)

    def _copy(self, like: Stage, suffix: str, source: ir.Tensor, to: ir.Tensor, rows: int) -> Nest:
        """From the last rows of one buffer to the first of another, as int16 where it can."""
        height, pitch = source.shape
        dtype = ir.DType.I8 if pitch % 2 else ir.DType.I16
        pitch //= dtype.size_bytes
        axes = (ir.Axis(rows * pitch, "halo"),)
        body = dense(storage("halo", axes, dtype), axes)
        out, name = storage(to.name, axes, dtype), like.name + suffix
        stage = Stage(out, axes, body, like.layers, name, kind=OnVector(axes))
        nest = lower_stage(stage, (), Datapath.of(self.hardware, pack=True))
        read, written = nest.operands
        read = dataclasses.replace(read, tensor=source, offset=(height - rows) * pitch)
        return dataclasses.replace(nest, operands=(read, dataclasses.replace(written, tensor=to)))

    def _band(self, place: int, first: int, every: int) -> Nest:
        suffix, parts = f"{PIECE_SUFFIX}{first}" if first else "", self.buffers[first % 2]
        nest, window = self.nests[place], self.windows[place]
        done = self.lead_size + first * self.size
        return self._cut(nest, suffix, window, self.size, parts, done, every)

    def _cut(
        self,
        nest: Nest,
        suffix: str,
        window: Window,
        size: int,
        parts: Mapping[ir.Tensor, _Part],
        done: int,
        every: int,
    ) -> Nest:
        """A nest for the band after `done` steps, and `every` bands further with each iteration."""
        cut, step = window.loop, window.step(size)
        start = window.start + window.step(done)

        def moves(outer: tuple[int, ...], stride: int) -> tuple[int, ...]:
            if not (stride and every):
                return outer
            return *(outer or (0,) * self.depth), stride * step * every

        def operand(whole: Operand) -> Operand:
            stride = whole.strides[cut]
            if part := parts.get(whole.tensor):
                offset = whole.offset + window.start * stride - 8 * part.start_byte // whole.bits
                return dataclasses.replace(whole, tensor=part.tensor, offset=offset)
            offset = whole.offset + start * stride
            return dataclasses.replace(whole, offset=offset, moves=moves(whole.moves, stride))

        def guard(whole: Bound) -> Bound:
            offset = whole.offset + start * whole.strides[cut]
            return dataclasses.replace(
                whole, offset=offset, moves=moves(whole.moves, whole.strides[cut])
            )

        loops = list(nest.loops)
        loops[cut] = dataclasses.replace(loops[cut], extent=window.extent(size))
        name = nest.stage.name + suffix
        return dataclasses.replace(
            nest.with_guards(guard),
            stage=dataclasses.replace(nest.stage, name=name) if suffix else nest.stage,
            loops=tuple(loops),
            operands=tuple(map(operand, nest.operands)),
        )
