"""The number formats that the quantizer and the program agree on.

The quantizer's result is a dict of integer arrays by name. A real factor for each channel is an
int16 `NAME/multiplier` with one `NAME/shift`.
"""

import math

from diastole.compiler.importers.floating.precision import Precision

NORMALIZED_BITS = 16
"""The fraction bits of a row over the root of its sum of squares."""
SCORE_BITS = 7
"""Attention scores count octaves, with this many fraction bits."""
ATTENDED_BITS = 8
"""The fraction bits that an average of int8 values keeps."""
UNIT_BITS = 14
"""The fraction bits of sines, cosines and an activation's share of its argument."""
GROUP_SHIFT = 3
"""4-bit weights times their group's int8 scale are shifted by this, to the size of int8 ones."""
GATE_REACH = 10.0
"""The activation's table spans this far each way. Beyond, it passes all or nothing."""
GROUP, SHORTEST_GROUP = 32, 16


def group_size(precision: Precision, name: str, inputs: int) -> int | None:
    """How many 4-bit weights share a scale. None stands for int8, which the output layer keeps."""
    if precision.weights == "int8" or name == "head":
        return None
    size = math.gcd(inputs, GROUP)
    return size if size >= SHORTEST_GROUP else inputs


def square_shift(width: int) -> int:
    """The bits that squares of int16 values drop, for `width` of them to add up in 30 bits."""
    return width.bit_length()
