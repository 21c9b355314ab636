"""One layer's attention in the DSL. Both of its products run on the array.

A tensor's heads are two dimensions: the cache's head, and which of the queries that share it.
"""

from dataclasses import dataclass

import numpy as np

from diastole import dsl
from diastole.compiler.importers.language import formats
from diastole.compiler.importers.language.operators import (
    MOST_IN_PLANES,
    Operators,
    in_planes,
    inverses,
)


@dataclass(frozen=True)
class KeysAndValues:
    """Both are int8, in the order that the array reads them in."""

    keys: dsl.Tensor
    """`[heads, channels, places]`."""
    values: dsl.Tensor
    """`[places, heads, channels]`."""


@dataclass(frozen=True)
class Attention:
    operators: Operators
    ceilings: dsl.Tensor
    """The mask: for each token and place, the most that a score may be."""
    turns: dsl.Tensor | None
    """For each token, RoPE's cosine, minus its sine and its sine for each pair of channels."""

    def __call__(
        self, stream: dsl.Tensor, cache: KeysAndValues | None
    ) -> tuple[dsl.Tensor, KeysAndValues]:
        """The new stream, and what joins the cache.

        A prompt's tokens attend to each other. With a `cache`, one token attends to that and to
        itself apart, so that the cache is only read until all layers are done.
        """
        operators, sizes = self.operators, self.operators.sizes
        count, row = stream.shape[0], (sizes.cache_heads, sizes.head_width)
        # Reports give a whole loop the name of its first layer.
        x = operators.normalized("attention_norm", stream, "layers")
        query = operators.dense("query", x, sizes.heads * sizes.head_width)
        key = operators.dense("key", x, row[0] * row[1])
        value = operators.dense("value", x, row[0] * row[1], dsl.i8)
        with dsl.layer("attention"):
            queries = self._turned("queries", query)
            keys = dsl.reshape(self._turned("keys", key), (count, *row))
            new = KeysAndValues(dsl.transpose(keys, (1, 2, 0)), dsl.reshape(value, (count, *row)))
            scores = self._scores("scores", queries, (cache or new).keys, self.ceilings)
            own = (self._scores("own_score", queries, new.keys), new.values) if cache else None
            attended = self._attended(scores, (cache or new).values, own)
        return operators.dense("mix", attended, sizes.width, dsl.i32, stream), new

    def _turned(self, name: str, x: dsl.Tensor) -> dsl.Tensor:
        """`[tokens, heads, sharers, channels]` after RoPE, with a factor for each channel."""
        sizes, constants, turns = self.operators.sizes, self.operators.constants, self.turns
        halves = 1 if turns is None else 2
        count, heads, half = x.shape[0], sizes.cache_heads, sizes.head_width // halves
        sharers = x.shape[1] // (heads * sizes.head_width)
        x = dsl.reshape(x, (count, heads, sharers, halves, half))
        multiplier = constants.tensor(f"{name}/multiplier", x.shape[1:])

        def element(t: dsl.Axis, h: dsl.Axis, g: dsl.Axis, s: dsl.Axis, i: dsl.Axis) -> dsl.Value:
            value = x[t, h, g, s, i]
            if turns is not None:
                value = dsl.scale(value, turns[t, 0, i], formats.UNIT_BITS)
                value += dsl.scale(x[t, h, g, 1 - s, i], turns[t, 1 + s, i], formats.UNIT_BITS)
            if name == "keys":
                value -= constants.tensor("keys/middle", multiplier.shape)[h, g, s, i]
            return dsl.scale(value, multiplier[h, g, s, i], constants.number(f"{name}/shift"))

        dtype = dsl.i8 if name == "keys" else self.operators.array_type
        turned = dsl.compute(name, x.shape, dtype, element)
        return dsl.reshape(turned, (count, heads, sharers, sizes.head_width))

    def _scores(
        self, name: str, queries: dsl.Tensor, keys: dsl.Tensor, ceilings: dsl.Tensor | None = None
    ) -> dsl.Tensor:
        """`[heads, sharers, tokens, places]`."""
        count, heads, sharers, channels = queries.shape
        d, constants = dsl.axis(channels, "d"), self.operators.constants
        multiplier = constants.tensor("scores/multiplier", (heads, sharers))

        def score(h: dsl.Axis, g: dsl.Axis, t: dsl.Axis, c: dsl.Axis) -> dsl.Value:
            total = dsl.sum(in_planes(queries[t, h, g, d]) * keys[h, d, c], d, wrap=True)
            result = dsl.scale(total, multiplier[h, g], constants.number("scores/shift"))
            return result if ceilings is None else dsl.minimum(result, ceilings[t, c])

        return dsl.compute(name, (heads, sharers, count, keys.shape[-1]), dsl.i16, score)

    def _attended(
        self, scores: dsl.Tensor, values: dsl.Tensor, own: tuple[dsl.Tensor, dsl.Tensor] | None
    ) -> dsl.Tensor:
        """The softmax's powers weigh the values as they are, and their total divides the sums.

        `own` is a token's score for itself and its value, if they are not among the others.
        """
        heads, sharers, count, places = scores.shape
        rows, channels, c = scores.shape[:-1], values.shape[-1], dsl.axis(places, "c")
        constants, dtype = self.operators.constants, self.operators.array_type

        def peak(*row: dsl.Axis) -> dsl.Value:
            most = dsl.max(scores[(*row, c)], c)
            return dsl.maximum(most, own[0][(*row, 0)]) if own else most

        def powers_of(name: str, x: dsl.Tensor) -> dsl.Tensor:
            return dsl.compute(
                name, x.shape, dtype, lambda *at: _power(peaks[at[:-1]] - x[at], dtype)
            )

        peaks = dsl.compute("peak_score", rows, dsl.i16, peak)
        powers = powers_of("powers", scores)
        own_power = powers_of("own_power", own[0]) if own else None

        def total(*row: dsl.Axis) -> dsl.Value:
            others = dsl.sum(powers[(*row, c)], c, wrap=True)
            return others if own_power is None else others + own_power[(*row, 0)]

        totals = dsl.compute("total_power", rows, dsl.i32, total)
        # A total is at least the peak's own power, so its inverse fits with this many bits.
        bits = 30 + self.operators.operand_bits
        inverse = inverses("total_power", totals, bits, dsl.reciprocal)
        multiplier = constants.tensor("attended/multiplier", (heads, sharers, channels))

        def element(t: dsl.Axis, h: dsl.Axis, g: dsl.Axis, d: dsl.Axis) -> dsl.Value:
            weighed = dsl.sum(in_planes(powers[h, g, t, c]) * values[c, h, d], c, wrap=True)
            if own and own_power is not None:
                weighed += own_power[h, g, t, 0] * own[1][t, h, d]
            mean = dsl.scale(weighed, inverse[h, g, t], bits - formats.ATTENDED_BITS)
            return dsl.scale(mean, multiplier[h, g, d], constants.number("attended/shift"))

        attended = dsl.compute("attended", (count, heads, sharers, channels), dtype, element)
        return dsl.reshape(attended, (count, heads * sharers * channels))


def _power(below_peak: dsl.Value, dtype: dsl.DType) -> dsl.Value:
    """Two to the power of minus a score's distance from its row's peak, which fills `dtype`."""
    bits = formats.SCORE_BITS
    if dtype is dsl.i8:
        table = np.rint(dtype.high * np.exp2(-np.arange(256) / 32)).astype(np.int64)
        table[-1] = 0
        return dsl.lookup(table, dsl.rounding_shift(below_peak, bits - 5))
    octave = np.rint(MOST_IN_PLANES * np.exp2(-np.arange(1 << bits) / (1 << bits))).astype(np.int64)
    within = dsl.lookup(octave, below_peak & ((1 << bits) - 1))
    return dsl.rounding_shift(within, dsl.minimum(below_peak >> bits, 31))
