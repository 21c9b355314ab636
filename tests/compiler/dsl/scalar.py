"""The IR's meaning one element at a time in Python's integers, sharing no code with the DSL."""

import functools
import itertools
import math
import operator
from fractions import Fraction

import numpy as np

from diastole.compiler.dsl import ir


def wrap(number):
    return (int(number) + 2**31) % 2**32 - 2**31


def round_away(fraction):
    nearest = math.floor(abs(fraction) + Fraction(1, 2))
    return nearest if fraction >= 0 else -nearest


ALU = {
    "ADD": operator.add,
    "SUB": operator.sub,
    "MIN": min,
    "MAX": max,
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": operator.xor,
    "LT": operator.lt,
    "LE": operator.le,
    "EQ": operator.eq,
    "NE": operator.ne,
    "SHL": lambda a, b: a << (b % 32),
    "CLZ": lambda a, _: 32 - (a % 2**32).bit_length(),
}


def scale(value, multiplier, shift, rounding):
    product, shift = value * multiplier, shift % 64
    if rounding == "FLOOR":
        return wrap(product >> shift)
    if rounding == "TWICE":
        first = min(shift, 31)
        product, shift = math.floor(Fraction(product, 2**first) + Fraction(1, 2)), shift - first
    return min(max(round_away(Fraction(product, 2**shift)), -(2**31)), 2**31 - 1)


def position(index, point):
    total = index.offset
    for term, coefficient in index.terms:
        if isinstance(term, ir.Axis):
            total += coefficient * point[term]
        else:
            total += coefficient * divmod(position(term.index, point), term.divisor)[term.remainder]
    return total


def points(axes):
    for place in itertools.product(*(range(axis.extent) for axis in axes)):
        yield dict(zip(axes, place, strict=True))


class Interpreter:
    """`observe` sees each node with each value that it takes."""

    def __init__(self, inputs, states=None, observe=lambda node, value: None):
        self.inputs, self.states, self.observe = inputs, states or {}, observe
        self.tensor = functools.cache(self.make)

    def make(self, tensor):
        match tensor:
            case ir.Input():
                return self.inputs[tensor.name]
            case ir.Constant():
                return tensor.data
            case ir.State():
                return self.states[tensor]
            case ir.Reshaped():
                return self.tensor(tensor.source).reshape(tensor.shape)
            case ir.Persistent():
                return tensor.initial.data
            case ir.Gathered():
                rows = np.moveaxis(self.tensor(tensor.source), tensor.dimension, 0)
                places = self.tensor(tensor.positions).reshape(-1).tolist()
                picked = [rows[min(max(place, 0), len(rows) - 1)] for place in places]
                return np.stack(picked, tensor.dimension).reshape(tensor.shape)
            case ir.Updated():
                old, part = (
                    list(np.moveaxis(self.tensor(source), tensor.dimension, 0))
                    for source in (tensor.source, tensor.part)
                )
                start = min(max(self.tensor(tensor.position).item(), 0), len(old) - len(part))
                return np.stack(old[:start] + part + old[start + len(part) :], tensor.dimension)
            case ir.Iterated(iteration=loop):
                state, results = [self.tensor(first) for first in loop.initial], {}
                for t in sorted(range(loop.steps), reverse=loop.reverse):
                    rows = [np.asarray(self.tensor(sequence)[t]) for sequence in loop.sequences]
                    bound = self.states | dict(zip(loop.arguments, state + rows, strict=True))
                    step = Interpreter(self.inputs, bound, self.observe)
                    state = [step.tensor(new) for new in loop.updated]
                    results[t] = [step.tensor(result) for result in loop.results]
                stacks = zip(*(results[t] for t in range(loop.steps)), strict=True)
                return [*state, *map(np.stack, stacks)][tensor.position]
        values = [self.value(tensor.body, point, {}) for point in points(tensor.axes)]
        return np.clip(values, tensor.dtype.low, tensor.dtype.high).reshape(tensor.shape)

    def value(self, node, point, known):
        if node not in known:
            known[node] = self.work_out(node, point, known)
            self.observe(node, known[node])
        return known[node]

    def work_out(self, node, point, known):
        if isinstance(node, ir.Reduce):
            terms = [self.value(node.body, point | inner, {}) for inner in points(node.axes)]
            return wrap(functools.reduce(ALU[node.op.name], terms))
        operands = [self.value(operand, point, known) for operand in node.operands()]
        match node:
            case ir.Literal():
                return node.value
            case ir.Position():
                return position(node.index, point)
            case ir.Read():
                at = tuple(position(index, point) for index in node.indices)
                inside = all(0 <= i < size for i, size in zip(at, node.tensor.shape, strict=True))
                return int(self.tensor(node.tensor)[at]) if inside else node.pad
            case ir.Binary():
                return wrap(ALU[node.op.name](*operands))
            case ir.Scale():
                return scale(*operands, node.rounding.name)
            case ir.Select():
                return operands[1] if operands[0] else operands[2]
        return node.table[min(max(operands[0] - node.first, 0), len(node.table) - 1)]
