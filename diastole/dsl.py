"""The language that workloads are written in: tensors defined in index notation.

from diastole import dsl

a = dsl.input("a", (64, 32), dsl.i8)
b = dsl.input("b", (32, 48), dsl.i8)
k = dsl.axis(32)
c = dsl.compute("c", (64, 48), dsl.i32, lambda i, j: dsl.sum(a[i, k] * b[k, j], over=k))
workload = dsl.Workload(c)
"""

from diastole.compiler.dsl.arithmetic import absolute as abs
from diastole.compiler.dsl.arithmetic import (
    clamp,
    divide,
    high_multiply,
    leading_zeros,
    lookup,
    maximum,
    minimum,
    multiplier_and_shift,
    rescale,
    rounding_shift,
    scale,
    select,
    tabulate,
)
from diastole.compiler.dsl.arithmetic import reduce_max as max
from diastole.compiler.dsl.arithmetic import reduce_min as min
from diastole.compiler.dsl.arithmetic import reduce_sum as sum
from diastole.compiler.dsl.diagnostics import OverflowWarning
from diastole.compiler.dsl.grad import grad
from diastole.compiler.dsl.ir import DType
from diastole.compiler.dsl.loops import iterate, scan
from diastole.compiler.dsl.reals import Fixed, Quantization, reciprocal, reciprocal_sqrt
from diastole.compiler.dsl.rows import gather, update
from diastole.compiler.dsl.shorthand import (
    broadcast_read,
    concatenate,
    einsum,
    elementwise,
    transpose,
)
from diastole.compiler.dsl.state import state, with_state
from diastole.compiler.dsl.tensors import (
    Tensor,
    compute,
    constant,
    layer,
    lazy_constant,
    reshape,
)
from diastole.compiler.dsl.tensors import declare_input as input
from diastole.compiler.dsl.values import Axis, Index, Operand, Value, axis
from diastole.compiler.dsl.workload import Workload
from diastole.dsa.fixed import Rounding

i8, i16, i32 = DType.I8, DType.I16, DType.I32
FLOOR, ONCE, TWICE = Rounding.FLOOR, Rounding.ONCE, Rounding.TWICE

__all__ = [
    "FLOOR",
    "ONCE",
    "TWICE",
    "Axis",
    "DType",
    "Fixed",
    "Index",
    "Operand",
    "OverflowWarning",
    "Quantization",
    "Rounding",
    "Tensor",
    "Value",
    "Workload",
    "abs",
    "axis",
    "broadcast_read",
    "clamp",
    "compute",
    "concatenate",
    "constant",
    "divide",
    "einsum",
    "elementwise",
    "gather",
    "grad",
    "high_multiply",
    "i8",
    "i16",
    "i32",
    "input",
    "iterate",
    "layer",
    "lazy_constant",
    "leading_zeros",
    "lookup",
    "max",
    "maximum",
    "min",
    "minimum",
    "multiplier_and_shift",
    "reciprocal",
    "reciprocal_sqrt",
    "rescale",
    "reshape",
    "rounding_shift",
    "scale",
    "scan",
    "select",
    "state",
    "sum",
    "tabulate",
    "transpose",
    "update",
    "with_state",
]
