"""A decoder's step in the DSL: from tokens, through attention and its cache, to the next token."""

import numpy as np

from diastole import dsl
from diastole.compiler.importers.language import formats
from diastole.compiler.importers.language.operators import (
    MOST_IN_PLANES,
    Operators,
    inverses,
    scaled,
)


class Step:
    """Decodes one token after those in the cache or, with `prompt`, starts anew with so many.

    Both compute the same integers for a token, and leave the same state.
    """

    def __init__(self, operators: Operators, context: int, prompt: int | None = None) -> None:
        self._operators, self._context = operators, context
        self._sizes, self._constants = operators.sizes, operators.constants
        self._decodes, self._count = prompt is None, prompt or 1
        self.tokens = dsl.input("tokens", (self._count,), dsl.i32)
        self.updates: dict[dsl.Tensor, dsl.Tensor] = {}
        length = dsl.state("length", (1,), dsl.i32)
        with dsl.layer("embedding"):
            if self._decodes:
                self._start = self._places = length
            else:
                self._places = dsl.constant(np.arange(self._count), dsl.i32, name="places")
                self._start = dsl.constant(np.zeros(1, np.int32), name="start")
            self.updates[length] = dsl.elementwise(
                "length_after", dsl.i32, lambda start: start + self._count, self._start
            )
            self._ceilings = self._mask()
            self._turns = self._rotations() if self._sizes.frequencies else None

    def outputs(self, *, every_token: bool = False) -> dict[str, dsl.Tensor]:
        """The `logits` after the last token, or after each, and the `token` with the highest."""
        operators, sizes = self._operators, self._sizes
        stream = self._embedded()
        for number in range(sizes.layers):
            stream = operators.mlp(f"layer{number}", self._attention(f"layer{number}", stream))
        last = stream
        if self._count > 1 and not every_token:
            with dsl.layer("final_norm"):
                last = dsl.compute(
                    "last", (1, sizes.width), dsl.i32, lambda _, i: stream[self._count - 1, i]
                )
        x = operators.narrowed(operators.normalized("final_norm", last))
        logits = operators.dense("head", x, sizes.vocabulary)
        v, rows = dsl.axis(sizes.vocabulary, "v"), logits.shape[:1]
        with dsl.layer("top_token"):
            top = dsl.compute("top_logit", rows, dsl.i16, lambda t: dsl.max(logits[t, v], v))
            token = dsl.compute(
                "token",
                rows,
                dsl.i32,
                lambda t: dsl.min(dsl.select(logits[t, v] == top[t], v, sizes.vocabulary), v),
            )
        return {"token": token, "logits": logits}

    def _mask(self) -> dsl.Tensor:
        """For each token and place in the cache, the most that a score may be."""

        def ceiling(t: dsl.Axis, c: dsl.Axis) -> dsl.Value:
            age = self._places[t] - c
            seen = (age >= 0) & (age < self._sizes.window) if self._sizes.window else age >= 0
            return dsl.select(seen, dsl.i16.high, dsl.i16.low)

        places = self._context if self._decodes else self._count
        return dsl.compute("mask", (self._count, places), dsl.i16, ceiling)

    def _rotations(self) -> dsl.Tensor:
        """For each token, the cosine, minus the sine and the sine of each pair's angle."""
        angles = self._sizes.angles(range(self._context))
        table = np.stack([np.cos(angles), -np.sin(angles), np.sin(angles)], 1)
        integers = np.rint(np.ldexp(table, formats.UNIT_BITS)).astype(np.int16)
        return dsl.gather(dsl.constant(integers, name="rotations"), self._places)

    def _embedded(self) -> dsl.Tensor:
        sizes, constants = self._sizes, self._constants

        def rows(name: str, count: int, dtype: dsl.DType, chosen: dsl.Tensor) -> dsl.Tensor:
            table = constants.tensor(f"{name}/table", (count, sizes.width), dtype)
            integers = dsl.gather(table, chosen)
            factors = dsl.gather(constants.tensor(f"{name}/multiplier", (count,)), chosen)
            shift = constants.number(f"{name}/shift")
            return dsl.compute(
                name,
                integers.shape,
                dsl.i32,
                lambda t, i: scaled(integers[t, i], factors[t], shift),
            )

        with dsl.layer("embedding"):
            stream = rows("embedding", sizes.vocabulary, dsl.i8, self.tokens)
            if sizes.frequencies:
                return stream
            places = rows("positions", self._context, dsl.i16, self._places)
            return dsl.elementwise("placed", dsl.i32, lambda a, b: a + b, stream, places)

    def _attention(self, layer: str, stream: dsl.Tensor) -> dsl.Tensor:
        operators, sizes = self._operators, self._sizes
        cached = sizes.cache_heads * sizes.head_width
        x = operators.narrowed(operators.normalized(f"{layer}/attention_norm", stream))
        query = operators.dense(f"{layer}/query", x, sizes.heads * sizes.head_width)
        key = operators.dense(f"{layer}/key", x, cached)
        value = operators.dense(f"{layer}/value", x, cached, dsl.i8)
        with dsl.layer(f"{layer}/attention"):
            middle = self._constants.tensor(f"{layer}/keys/middle", self._channel_shape)
            keys = self._cached(f"{layer}/keys", self._turned(f"{layer}/keys", key, middle))
            values = self._cached(f"{layer}/values", value)
            scores = self._scores(f"{layer}/scores", self._turned(f"{layer}/queries", query), keys)
            attended = operators.narrowed(self._attended(f"{layer}/attended", scores, values))
        return operators.dense(f"{layer}/mix", attended, sizes.width, dsl.i32, stream)

    @property
    def _channel_shape(self) -> tuple[int, int, int]:
        """Heads of the cache, the halves that RoPE mixes, and a half's channels."""
        halves = 2 if self._turns is not None else 1
        return self._sizes.cache_heads, halves, self._sizes.head_width // halves

    def _turned(self, name: str, x: dsl.Tensor, middle: dsl.Tensor | None = None) -> dsl.Tensor:
        """`[tokens, cache heads, sharers, channels]` after RoPE. Keys, with a middle, are int8."""
        heads, halves, half = self._channel_shape
        sharers = x.shape[1] // (heads * halves * half)
        x, turns = dsl.reshape(x, (self._count, heads, sharers, halves, half)), self._turns
        multiplier = self._constants.tensor(f"{name}/multiplier", self._channel_shape)
        shift = self._constants.number(f"{name}/shift")

        def element(t: dsl.Axis, h: dsl.Axis, g: dsl.Axis, s: dsl.Axis, i: dsl.Axis) -> dsl.Value:
            value = x[t, h, g, s, i]
            if turns is not None:
                value = dsl.scale(value, turns[t, 0, i], formats.UNIT_BITS)
                value += dsl.scale(x[t, h, g, 1 - s, i], turns[t, 1 + s, i], formats.UNIT_BITS)
            if middle is None:
                return self._operators.operand(scaled(value, multiplier[h, s, i], shift))
            return scaled(value - middle[h, s, i], multiplier[h, s, i], shift)

        turned = dsl.compute(name, x.shape, dsl.i16 if middle is None else dsl.i8, element)
        return dsl.reshape(turned, (self._count, heads, sharers, halves * half))

    def _cached(self, name: str, new: dsl.Tensor) -> dsl.Tensor:
        """Append to a cache. Gives what the tokens attend to, `[places, heads, channels]`."""
        row = self._sizes.cache_heads, self._sizes.head_width
        cache = dsl.state(f"{name}/cache", (self._context, *row), dsl.i8)
        new = dsl.reshape(new, (self._count, *row))
        self.updates[cache] = dsl.update(cache, new, self._start)
        return self.updates[cache] if self._decodes else new

    def _scores(self, name: str, queries: dsl.Tensor, keys: dsl.Tensor) -> dsl.Tensor:
        """`[cache heads, sharers, tokens, places]`."""
        count, heads, sharers, channels = queries.shape
        x, d = self._operators.narrowed(queries), dsl.axis(channels, "d")
        factor = [self._constants.number(f"{name}/{part}") for part in ("multiplier", "shift")]

        def score(h: dsl.Axis, g: dsl.Axis, t: dsl.Axis, c: dsl.Axis) -> dsl.Value:
            total = dsl.sum(x.tensor[t, h, g, d] * keys[c, h, d], d, wrap=True)
            return dsl.minimum(x.rescaled(total, (t, h, g), *factor), self._ceilings[t, c])

        return dsl.compute(name, (heads, sharers, count, keys.shape[0]), dsl.i16, score)

    def _attended(self, name: str, scores: dsl.Tensor, values: dsl.Tensor) -> dsl.Tensor:
        """The softmax's powers weigh the values as they are, and their total divides the sums."""
        heads, sharers, count, places = scores.shape
        channels, dtype, c = values.shape[-1], self._operators.array_type, dsl.axis(places, "c")
        rows = scores.shape[:-1]
        peaks = dsl.compute(f"{name}/peak", rows, dsl.i16, lambda *r: dsl.max(scores[(*r, c)], c))
        powers = dsl.compute(
            f"{name}/powers",
            scores.shape,
            dtype,
            lambda *at: _power(peaks[at[:-1]] - scores[at], dtype),
        )
        totals = dsl.compute(
            f"{name}/total", rows, dsl.i32, lambda *r: dsl.sum(powers[(*r, c)], c, wrap=True)
        )
        inverse, shifts = inverses(name, totals, formats.ATTENDED_BITS)
        multiplier = self._constants.tensor(f"{name}/multiplier", (heads, channels))
        shift = self._constants.number(f"{name}/shift")

        def element(t: dsl.Axis, h: dsl.Axis, g: dsl.Axis, d: dsl.Axis) -> dsl.Value:
            total = dsl.sum(powers[h, g, t, c] * values[c, h, d], c, wrap=True)
            mean = dsl.scale(total, inverse[h, g, t], shifts[h, g, t])
            return self._operators.operand(scaled(mean, multiplier[h, d], shift))

        attended = dsl.compute(name, (count, heads, sharers, channels), dsl.i16, element)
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
