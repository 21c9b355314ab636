"""Seeded random DSL programs that use every node of the IR.

A program is a chain of stages. Each stage reads an earlier tensor through a random access pattern,
combines it with others and scales the result so that it neither vanishes nor always saturates.
"""

import functools
import itertools
import math
import operator
import random
from dataclasses import dataclass, field

import numpy as np

from diastole import dsl
from diastole.compiler.dsl import indices, ranges

TYPES = (dsl.i8, dsl.i8, dsl.i8, dsl.i16, dsl.i16, dsl.i32)
ROUNDINGS = (dsl.FLOOR, dsl.ONCE, dsl.TWICE)
BINARY = (
    *(operator.add, operator.sub, operator.mul) * 3,
    *(dsl.maximum, dsl.minimum) * 2,
    *(operator.and_, operator.or_, operator.xor),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
)
EXTREMES = (-(2**31), 2**31 - 1, -32768, 32767, -128, 127, 65536)


@dataclass(frozen=True)
class Scale:
    """How large a program's tensors are."""

    extents: tuple[int, ...]
    most_elements: int
    most_points: int


TINY = Scale((1, 1, 2, 3, 4, 5), 60, 300)
SMALL = Scale((1, 1, 2, 3, 4, 5, 7, 8, 11, 13, 16, 17, 24, 32), 3_000, 40_000)
LARGE = Scale((1, 3, 7, 16, 29, 37, 64, 67, 131, 257, 600, 4099, 9001), 40_000, 400_000)
"""Larger than a small scratchpad, and longer than an instruction's loop counts."""


@dataclass
class Access:
    """How a stage walks its source: `subscript` maps the axes of `extents` to indices."""

    extents: list[int] = field(default_factory=list)
    reduced: list[dsl.Axis] = field(default_factory=list)
    dimensions: list = field(default_factory=list)

    def subscript(self, at):
        return tuple(dimension(at) for dimension in self.dimensions)


def random_workload(seed, scale=None):
    rng = random.Random(seed)
    return _Generator(rng, scale or rng.choice((SMALL, SMALL, SMALL, LARGE))).workload()


class _Generator:
    def __init__(self, rng, scale):
        self.rng = rng
        self.scale = scale
        self.pool = []
        self.count = 0
        self.loops = 0
        self.updates = {}

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def workload(self):
        self.pool.append(dsl.input("x", self.shape(), self.rng.choice(TYPES)))
        for _ in range(self.rng.choice((1, 1, 2, 2, 3, 4, 6))):
            source = self.pool[-1] if self.chance(0.85) else self.rng.choice(self.pool)
            tensor = self.lively_stage(source)
            self.pool.append(tensor)
        others = [tensor for tensor in self.pool if self.chance(0.12)]
        return dsl.Workload(self.pool[-1], *others, name="random", updates=self.updates)

    def lively_stage(self, source):
        """Retries a few times if the values come out nearly constant, which would hide bugs."""
        before, updates = list(self.pool), self.updates
        for _ in range(4):
            self.pool, self.updates = list(before), dict(updates)
            tensor = self.stage(source)
            trial = dsl.Workload(tensor, updates=self.updates)
            (values,) = trial.evaluate(trial.random_inputs()).values()
            if len(np.unique(values)) >= min(tensor.size, 4):
                break
        return tensor

    def shape(self):
        while True:
            rank = self.rng.choice((1, 2, 2, 2, 3, 3, 3, 4, 5))
            shape = [self.rng.choice(self.scale.extents) for _ in range(rank)]
            if math.prod(shape) <= self.scale.most_elements:
                return shape

    def stage(self, source):
        kind = self.rng.choices(
            (self.contraction, self.reduction, self.pointwise, self.movement, self.normalization),
            (6, 3, 4, 2, 1),
        )[0]
        if self.chance(0.1):
            return self.reshaped(source)
        if self.chance(0.08):
            return self.iterated(source)
        if self.chance(0.25):
            return self.rng.choice(
                (
                    self.scanned,
                    self.stateful,
                    self.gathered,
                    self.updated,
                    self.unrolled,
                    self.layers,
                )
            )(source)
        return kind(source)

    # Access patterns

    def access(self, shape, *, reducing, new_axes):
        """A pattern within the size limits. It gets plainer until it fits."""
        for attempt in range(20):
            access = Access()
            for size in shape:
                self.dimension(access, size, reducing)
            if new_axes and attempt < 15:
                access.extents += [self.rng.choice(self.scale.extents) for _ in range(new_axes)]
            elements = math.prod(access.extents)
            points = elements * math.prod(axis.extent for axis in access.reduced)
            if elements <= self.scale.most_elements and points <= self.scale.most_points:
                return access
        return Access(list(shape), [], [operator.itemgetter(n) for n in range(len(shape))])

    def dimension(self, access, size, reducing):
        rng, n = self.rng, len(access.extents)
        roles = {"keep": 12, "reverse": 1, "slice": 2, "shift": 1, "split": 1, "fix": 0.5}
        roles |= {"repeat": 0.7, "rotate": 0.7, "resize": 1, "diagonal": 0.4 if n else 0}
        roles |= {"reduce": 7, "window": 5} if reducing else {}
        role = rng.choices(list(roles), list(roles.values()))[0]
        step, start = rng.randint(2, 3), rng.randrange(size)
        if role == "reduce":
            r = dsl.axis(size)
            access.reduced.append(r)
            backwards = self.chance(0.1)
            extents, index = [], lambda at: size - 1 - r if backwards else r
        elif role == "window":
            extents, index = self.window(access, size)
        else:
            offset, other = rng.randint(-3, 3), rng.randrange(max(n, 1))
            resized = rng.randint(1, 2 * size)
            extents, index = {
                "keep": ([size], lambda at: at[n]),
                "reverse": ([size], lambda at: size - 1 - at[n]),
                "slice": (
                    [len(range(start, size, step - 1))],
                    lambda at: (step - 1) * at[n] + start,
                ),
                "shift": ([size + rng.randint(0, 2)], lambda at: at[n] + offset),
                "split": ([-(-size // step), step], lambda at: step * at[n] + at[n + 1]),
                "fix": ([], lambda at: start),
                "repeat": ([size * step], lambda at: at[n] // step),
                "rotate": ([size], lambda at: (at[n] * (step - 1) + start) % size),
                "resize": ([resized], lambda at: at[n] * size // resized + min(offset, 0)),
                "diagonal": ([], lambda at: at[other]),
            }[role]
        access.extents += extents
        access.dimensions.append(index)

    def window(self, access, size):
        rng, n = self.rng, len(access.extents)
        r = dsl.axis(rng.choice((1, 2, 3, 3, 3, 5)))
        stride, dilation = rng.choice((1, 1, 1, 2, 2, 3)), rng.choice((1, 1, 1, 2, -1))
        reach = abs(dilation) * (r.extent - 1)
        padding = rng.choice((0, reach // 2, reach // 2, reach))
        start = (reach if dilation < 0 else 0) - padding
        access.reduced.append(r)
        if self.chance(0.1):
            period = rng.choice((2, 3, 5))
            extent = period * max(size // 7, 1)
            return [extent], lambda at: 7 * at[n] // period + r - padding
        extent = max((size + 2 * padding - reach - 1) // stride + 1, 1)
        return [extent], lambda at: stride * at[n] + dilation * r + start

    def define(self, access, dtype, body):
        """A tensor over the axes of `access`, now and then in another order."""
        order = list(range(len(access.extents)))
        if self.chance(0.25):
            self.rng.shuffle(order)
        return dsl.compute(
            self.name("t"),
            [access.extents[axis] for axis in order],
            dtype,
            lambda *at: body([at[order.index(axis)] for axis in range(len(order))]),
        )

    def read(self, tensor, subscript, pad=None):
        # The DSL drops the pad of a read that stays in range.
        if pad is None:
            pad = self.rng.choice((0, 0, tensor.dtype.low, self.rng.randint(-128, 127), 1000))
        return tensor.padded(pad)[subscript]

    def operand(self, axes, dtype=None):
        """An element of a tensor with a dimension for each of `axes`: an old one if any fits."""
        axes = list(axes)
        if self.chance(0.3):
            self.rng.shuffle(axes)
        shape = tuple(axis.extent for axis in axes)
        fitting = [t for t in self.pool if t.shape == shape and dtype in (None, t.dtype)]
        if fitting and self.chance(0.6):
            return self.rng.choice(fitting)[tuple(axes)]
        dtype = dtype or self.rng.choice(TYPES)
        if self.chance(0.4):
            return dsl.input(self.name("in"), shape, dtype)[tuple(axes)]
        return self.constant(shape, dtype, dtype.low, dtype.high)[tuple(axes)]

    def constant(self, shape, dtype, low, high):
        values = np.random.default_rng(self.rng.getrandbits(32)).integers(low, high + 1, shape)
        if self.chance(0.5):
            return dsl.lazy_constant(self.name("c"), shape, dtype, lambda: values)
        return dsl.constant(values, dtype, name=self.name("c"))

    def some(self, items, probability):
        return [item for item in items if self.chance(probability)]

    # Expressions

    def literal(self):
        return self.rng.choice(EXTREMES) if self.chance(0.1) else self.rng.randint(-20, 20)

    def leaf(self, at):
        kind = self.rng.choices(("literal", "operand", "earlier", "position"), (4, 5, 1, 1))[0]
        if kind == "literal":
            return self.literal()
        if kind == "operand" or not at:
            axes = self.rng.choice((at, at[-1:], self.some(at, 0.5)))
            small = math.prod(axis.extent for axis in axes) <= self.scale.most_elements
            return self.operand(axes if small else axes[-1:])
        if kind == "position":
            index = self.rng.choice(at) * self.rng.randint(-3, 3) + self.rng.choice(at)
            return self.rng.choice((index, index // 3, index % 5))
        tensor = self.rng.choice(self.pool)
        return self.read(tensor, tuple(self.rng.choice(at) for _ in tensor.shape))

    def mixed(self, value, at, depth):
        """`value` under `depth` random operations, whose parts may be shared."""
        rng, earlier = self.rng, [value]
        for _ in range(depth):
            other = rng.choice(earlier) if self.chance(0.2) else self.leaf(at)
            if self.chance(0.5):
                a, b = (value, other) if self.chance(0.7) else (other, value)
                value = rng.choice(BINARY)(a, b)
                if value.bounds == (0, 1):
                    value = dsl.select(value, rng.choice(earlier), self.leaf(at))
            else:
                value = self.special(value, other, at)
            earlier.append(value)
        return value

    def special(self, value, other, at):
        rng = self.rng
        table = [rng.randint(-(1 << 15), 1 << 15) >> 8 for _ in range(rng.choice((1, 7, 200, 256)))]
        return rng.choice((
            lambda: -value,
            lambda: abs(value),
            lambda: value >> rng.randint(0, 5),
            lambda: value << rng.randint(0, 5),
            lambda: value >> (other & 7),
            lambda: value << (other & 31),
            lambda: dsl.leading_zeros(value) + other,
            lambda: dsl.clamp(value, rng.randint(-200, 0), rng.randint(0, 200)),
            lambda: dsl.select(other, value, self.leaf(at)),
            lambda: dsl.select(value > 0, value, other),
            lambda: dsl.scale(value, other, rng.randint(0, 9), rng.choice(ROUNDINGS)),
            lambda: dsl.scale(value, other, rng.choice(at) if at and at[0].extent < 3 else 4),
            lambda: dsl.high_multiply(value, rng.getrandbits(31), rng.choice(ROUNDINGS)),
            lambda: dsl.divide(value, rng.choice((3, 7, 49, 64, 1000))),
            lambda: value // rng.randint(1, 9),
            lambda: value % rng.randint(2, 99),
            lambda: dsl.lookup(table, self.fitted(value, dsl.i8, ()), rng.randint(-140, 10)),
            lambda: dsl.lookup([entry * 99_991 for entry in table], value & 255),
        ))()  # fmt: skip

    def fitted(self, value, dtype, at, terms=1):
        """`value` scaled to about the range of `dtype`, per channel at times."""
        excess = ranges.magnitude(value.bounds) / math.sqrt(terms) / dtype.high
        bits = round(math.log2(max(excess, 1))) - self.rng.randint(0, 2)
        if bits <= 0 or self.chance(0.05):
            return value
        if self.chance(0.3):
            return value >> bits
        multiplier, shift = self.rng.randint(2**30, 2**31 - 1), 30 + bits
        if at and self.chance(0.5):
            channel = at[-1]
            multiplier = self.constant((channel.extent,), dsl.i32, 2**30, 2**31 - 1)[channel]
            shift = self.constant((channel.extent,), dsl.i8, shift, shift + 1)[channel]
        return dsl.scale(value, multiplier, shift, self.rng.choice(ROUNDINGS))

    def finished(self, value, dtype, at, terms=1):
        value = self.fitted(value, dtype, at, terms)
        if self.chance(0.3):
            value = dsl.maximum(value + self.rng.randint(-9, 9), self.rng.randint(-128, 0))
        if self.chance(0.3):
            value = self.fitted(self.mixed(value, at, self.rng.randint(1, 2)), dtype, at)
        return value

    def reduce(self, value, axes):
        if self.chance(0.5):
            return dsl.sum(value, axes, wrap=True)
        return self.rng.choice((dsl.max, dsl.min))(value, axes)

    # Stages

    def contraction(self, source):
        if source.dtype is not dsl.i8 and self.chance(0.5):
            wide = source
            source = dsl.elementwise(
                self.name("t"), dsl.i8, lambda v: self.fitted(v, dsl.i8, ()), wide
            )
        access = self.access(source.shape, reducing=True, new_axes=self.rng.choice((0, 1, 1, 1, 2)))
        reduced, dtype = access.reduced or [dsl.axis(1)], self.rng.choice(TYPES)

        def product(at):
            subscript = access.subscript(at)
            used = {
                a for i in subscript if isinstance(i, dsl.Index) for a in indices.axes_of(i.index)
            }
            own = [axis for axis in at if axis.node not in used or self.chance(0.15)]
            weights = self.operand(
                own + self.some(reduced, 0.95), dsl.i8 if self.chance(0.8) else None
            )
            zero_points = [self.rng.choice((0, 0, self.rng.randint(-128, 127))) for _ in range(2)]
            pad = zero_points[0] if self.chance(0.8) else None
            factors = [self.read(source, subscript, pad) - zero_points[0], weights - zero_points[1]]
            self.rng.shuffle(factors)
            return dsl.sum(factors[0] * factors[1], reduced, wrap=True)

        def body(at):
            value = product(at)
            if self.chance(0.1):
                value = self.rng.choice(BINARY[:3])(value, product(at))
            if at and self.chance(0.4):
                value += self.constant((at[-1].extent,), dsl.i32, -5000, 5000)[at[-1]]
            return self.finished(value, dtype, at, math.prod(axis.extent for axis in reduced))

        return self.define(access, dtype, body)

    def reduction(self, source):
        access = self.access(source.shape, reducing=True, new_axes=int(self.chance(0.1)))
        reduced, dtype = access.reduced or [dsl.axis(2)], self.rng.choice(TYPES)

        def body(at):
            value = self.read(source, access.subscript(at))
            value = self.mixed(value, at + reduced, self.rng.choice((0, 0, 1, 2)))
            cut = self.rng.randrange(len(reduced)) if self.chance(0.4) else 0
            value = self.reduce(value, reduced[cut:])
            if cut:
                value = self.mixed(value, at + reduced[:cut], self.rng.randint(0, 1))
                value = self.reduce(value, reduced[:cut])
            return self.finished(value, dtype, at)

        return self.define(access, dtype, body)

    def pointwise(self, source):
        access = self.access(source.shape, reducing=False, new_axes=int(self.chance(0.1)))
        dtype, depth = self.rng.choice(TYPES), self.rng.choice((1, 2, 3, 5, 9))

        def body(at):
            value = self.mixed(self.read(source, access.subscript(at)), at, depth)
            return self.fitted(value, dtype, at)

        return self.define(access, dtype, body)

    def movement(self, source):
        if source.ndim and self.chance(0.3):
            return dsl.transpose(source, self.rng.sample(range(source.ndim), source.ndim))
        if source.ndim and 2 * source.size <= self.scale.most_elements and self.chance(0.2):
            other = self.rng.choice([t for t in [*self.pool, source] if t.shape == source.shape])
            return dsl.concatenate([source, other], self.rng.randrange(source.ndim))
        access = self.access(source.shape, reducing=False, new_axes=int(self.chance(0.2)))
        return self.define(access, source.dtype, lambda at: self.read(source, access.subscript(at)))

    def normalization(self, source):
        """Each element against statistics of its line, with reductions inside reductions."""
        if not source.ndim or source.size * max(source.shape) > self.scale.most_points:
            return self.pointwise(source)
        along, dtype = self.rng.randrange(source.ndim), self.rng.choice(TYPES)
        r = dsl.axis(source.shape[along])

        def body(*at):
            line = source[(*at[:along], r, *at[along + 1 :])]
            top = self.reduce(line, r)
            spread = self.reduce(abs(line - top), r)
            return self.fitted(self.rng.choice(BINARY[:3])(source[at] - top, spread), dtype, at)

        return dsl.compute(self.name("t"), source.shape, dtype, body)

    def reshaped(self, source):
        shape, left = [], source.size
        for _ in range(self.rng.randint(0, 3)):
            shape.append(self.rng.choice([d for d in range(1, min(left, 64) + 1) if left % d == 0]))
            left //= shape[-1]
        return dsl.reshape(source, self.rng.sample([*shape, left], len(shape) + 1))

    def iterated(self, source):
        if self.loops == 2:
            return self.pointwise(source)
        initial = [source, *self.rng.choices([source, *self.pool], k=self.rng.choice((0, 0, 1, 2)))]
        outside = list(self.pool)

        def step(*states):
            self.pool += states
            updated = [self.next_state(state, states) for state in states]
            self.pool = outside
            return updated

        self.loops += 1
        self.pool = list(outside)
        results = dsl.iterate(step, initial, self.rng.choice((1, 2, 3, 4, 5)))
        self.loops -= 1
        self.pool += results[1:]
        return results[0]

    def next_state(self, state, states):
        alike = [t for t in states if (t.shape, t.dtype) == (state.shape, state.dtype)]
        if len(states) > 1 and self.chance(0.3):
            return self.rng.choice(alike)
        inner = self.iterated(state) if self.chance(0.15) else state
        if self.chance(0.4):
            inner = self.stage(inner)

        def body(*at):
            near = tuple(axis + self.rng.choice((0, 0, -1, 1)) for axis in at)
            aligned = (*at, *[0] * inner.ndim)[: inner.ndim]
            value = self.read(self.rng.choice(alike), near) + self.read(inner, aligned)
            return self.fitted(self.mixed(value, list(at), self.rng.randint(0, 2)), state.dtype, ())

        return dsl.compute(self.name("t"), state.shape, state.dtype, body)

    def scanned(self, source):
        if self.loops == 2 or not source.ndim or source.shape[0] > 40:
            return self.pointwise(source)
        sequences = [source, *self.some([t for t in self.pool if t.shape == source.shape], 0.3)]
        first = self.constant(source.shape[1:], self.rng.choice(TYPES), -100, 100)
        initial, outside = [first] * self.rng.randint(0, 2), self.pool

        def step(*given):
            self.pool = [*outside, *given]
            states, row = given[: len(initial)], given[len(initial)]
            updated = [self.blend(self.next_state(state, states), row) for state in states]
            return updated, [self.rng.choice([row, *states, *updated]), self.blend(row, given[0])]

        self.loops += 1
        last, stacks = dsl.scan(step, initial, sequences, reverse=self.chance(0.3))
        self.loops -= 1
        self.pool = [*outside, *last, *stacks]
        return self.rng.choice(stacks)

    def blend(self, tensor, other):
        def mix(a, b):
            return self.fitted(self.rng.choice(BINARY[:2])(a, b), tensor.dtype, ())

        return dsl.elementwise(self.name("t"), tensor.dtype, mix, tensor, other)

    def stateful(self, source):
        if self.loops:
            return self.pointwise(source)
        initial = np.random.default_rng(self.count).integers(-100, 100, source.shape[-1:])
        old = dsl.state(self.name("state"), source.shape, source.dtype, initial)
        self.updates[old] = old
        new = self.rng.choice((
            lambda: source,
            lambda: self.blend(old, source),
            lambda: self.blend(self.next_state(old, [old]), source),
            lambda: self.updated(old, source),
        ))()  # fmt: skip
        self.updates[old] = new
        self.pool += [old, new]
        return self.blend(source, self.rng.choice((old, new)))

    def positions(self, shape, rows):
        """Known or not, and a few out of range."""
        if self.chance(0.4):
            return self.constant(shape, dsl.i32, -1, rows)
        noise = dsl.input(self.name("in"), shape, self.rng.choice(TYPES))
        return dsl.elementwise(self.name("t"), dsl.i32, lambda v: v % (rows + 2) - 1, noise)

    def gathered(self, source):
        if not source.ndim:
            return self.pointwise(source)
        along = self.rng.randrange(source.ndim)
        rows = source.shape[along]
        count = min(self.rng.choice(self.scale.extents), 2 * rows, 300)
        shape = self.rng.choice(((count,), (count,), (), (2, count // 2 + 1)))
        return dsl.gather(source, self.positions(shape, rows), along)

    def updated(self, source, other=None):
        if not source.ndim:
            return source
        along = self.rng.randrange(source.ndim)
        shape = list(source.shape)
        shape[along] = min(self.rng.choice((1, 1, 2, 5)), shape[along])
        new = other or source
        part = dsl.compute(self.name("t"), shape, source.dtype, lambda *at: ~new[at])
        return dsl.update(source, part, self.positions((1,), source.shape[along]), along)

    def unrolled(self, source):
        """Like terms, written out one by one."""
        rng, dtype, pad = self.rng, self.rng.choice(TYPES), self.rng.choice((0, 7))
        sides = [range(0, rng.choice((1, 1, 2, 3, 6)) * 2, 2) for _ in source.shape[-2:]]
        offsets = self.some(itertools.product(*sides), rng.choice((0.7, 1))) or [(0,) * len(sides)]
        combine = rng.choice((operator.add, operator.add, operator.sub, dsl.maximum))
        term = rng.choice((
            lambda value: value,
            lambda value: (value - 3) * self.literal(),
            lambda value: abs(value - self.literal()),
        ))  # fmt: skip

        def body(*at):
            lead, last = at[:-2], at[-2:]
            reads = (source.padded(pad)[(*lead, *map(operator.sub, last, by))] for by in offsets)
            return self.fitted(functools.reduce(combine, map(term, reads)), dtype, at)

        return dsl.compute(self.name("t"), source.shape, dtype, body)

    def layers(self, source):
        """Dense and depthwise layers whose weights are zero for some channels."""
        if not source.ndim or source.size * 24 > self.scale.most_points:
            return self.pointwise(source)
        for _ in range(self.rng.randint(2, 4)):
            source = self.sparse_layer(source, depthwise=source.ndim > 1 and self.chance(0.4))
        return source

    def sparse_layer(self, x, depthwise):
        values = np.random.default_rng(self.rng.getrandbits(32))
        filters = x.shape[-1] if depthwise else self.rng.choice((3, 6, 8))
        zero, pad, r = (
            self.rng.choice((0, 5)),
            self.rng.choice((0, -4)),
            3 if depthwise else x.shape[-1],
        )
        alive = np.outer(values.random(filters) < 0.6, values.random(r) < 0.7)
        w = dsl.constant(values.integers(-9, 9, (filters, r)) * alive + zero, dsl.i8)
        bias, r = dsl.constant(values.integers(-200, 200, filters)), dsl.axis(r)

        def body(*at):
            *lead, k = at
            read = x.padded(pad)[(*lead[:-1], lead[-1] + r - 1, k) if depthwise else (*lead, r)]
            total = dsl.sum((read - pad) * (w[k, r] - zero), r, wrap=True)
            return dsl.maximum(self.fitted(total, dsl.i8, at, r.extent) + bias[k] // 4, pad)

        return dsl.compute(self.name("t"), (*x.shape[:-1], filters), dsl.i8, body)
