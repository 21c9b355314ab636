"""A decoder's step in the DSL: from tokens, through the layers and their cache, to the next."""

from typing import cast

import numpy as np

from diastole import dsl
from diastole.compiler.importers.language import formats
from diastole.compiler.importers.language.attention import Attention, KeysAndValues
from diastole.compiler.importers.language.constants import LayerConstants
from diastole.compiler.importers.language.operators import Operators


class Step:
    """Decodes one token after those in the cache or, with `prompt`, starts anew with so many.

    Both compute the same integers for a token, and leave the same state.
    """

    def __init__(self, operators: Operators, context: int, prompt: int | None = None) -> None:
        self._operators, self._context = operators, context
        self._sizes, self._constants = operators.sizes, operators.constants
        self._decodes, self._count = prompt is None, prompt or 1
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
            embedded = self._embedded(dsl.input("tokens", (self._count,), dsl.i32))
        self._stream = self._through_layers(embedded)

    def outputs(self, *, every_token: bool = False) -> dict[str, dsl.Tensor]:
        """The `logits` after the last token, or after each, and the `token` with the highest."""
        operators, sizes, stream = self._operators, self._sizes, self._stream
        if self._count > 1 and not every_token:
            with dsl.layer("final_norm"):
                stream = dsl.compute(
                    "last", (1, sizes.width), dsl.i32, lambda _, i: self._stream[self._count - 1, i]
                )
        x = operators.normalized("final_norm", stream)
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

    def _embedded(self, tokens: dsl.Tensor) -> dsl.Tensor:
        sizes, constants = self._sizes, self._constants

        def rows(name: str, count: int, dtype: dsl.DType, chosen: dsl.Tensor) -> dsl.Tensor:
            found = dsl.gather(
                constants.tensor(f"{name}/table", (count, sizes.width), dtype), chosen
            )
            factors = dsl.gather(constants.tensor(f"{name}/multiplier", (count,)), chosen)
            shift = constants.number(f"{name}/shift")
            return dsl.compute(
                name, found.shape, dsl.i32, lambda t, i: dsl.scale(found[t, i], factors[t], shift)
            )

        stream = rows("embedding", sizes.vocabulary, dsl.i8, tokens)
        if sizes.frequencies:
            return stream
        places = rows("positions", self._context, dsl.i16, self._places)
        return dsl.elementwise("placed", dsl.i32, lambda a, b: a + b, stream, places)

    def _through_layers(self, embedded: dsl.Tensor) -> dsl.Tensor:
        sizes, row = self._sizes, (self._sizes.cache_heads, self._sizes.head_width)
        keys = dsl.state("keys", (sizes.layers, *row, self._context), dsl.i8)
        values = dsl.state("values", (sizes.layers, self._context, *row), dsl.i8)
        constants = LayerConstants(self._constants, sizes)
        operators = Operators(sizes, self._operators.precision, constants)
        with dsl.layer("embedding"):
            attention = Attention(operators, self._mask(), self._rotations())

        def layer(stream: dsl.Tensor, *rows: dsl.Tensor) -> tuple[dsl.Tensor, list[dsl.Tensor]]:
            constants.rows = dict(zip(constants.stacks, rows, strict=True))
            cache = None
            if self._decodes:
                cache = KeysAndValues(constants.row("keys", keys), constants.row("values", values))
            stream, new = attention(stream, cache)
            return operators.mlp(stream), [new.keys, new.values]

        layer(embedded)
        with dsl.layer("layers"):
            stream, (new_keys, new_values) = dsl.scan(layer, embedded, [*constants.stacks.values()])
        with dsl.layer("cache"):
            self.updates[keys] = dsl.update(keys, new_keys, self._start, 3)
            self.updates[values] = dsl.update(values, new_values, self._start, 1)
        return cast("dsl.Tensor", stream)

    def _mask(self) -> dsl.Tensor:
        """The cache does not yet hold the token that is being decoded."""
        least_age, places = (1, self._context) if self._decodes else (0, self._count)

        def ceiling(t: dsl.Axis, c: dsl.Axis) -> dsl.Value:
            age = self._places[t] - c
            seen = age >= least_age
            if self._sizes.window:
                seen &= age < self._sizes.window
            return dsl.select(seen, dsl.i16.high, dsl.i16.low)

        return dsl.compute("mask", (self._count, places), dsl.i16, ceiling)

    def _rotations(self) -> dsl.Tensor | None:
        if not self._sizes.frequencies:
            return None
        angles = self._sizes.angles(range(self._context))
        table = np.stack([np.cos(angles), -np.sin(angles), np.sin(angles)], 1)
        integers = np.rint(np.ldexp(table, formats.UNIT_BITS)).astype(np.int16)
        return dsl.gather(dsl.constant(integers, name="rotations"), self._places)
