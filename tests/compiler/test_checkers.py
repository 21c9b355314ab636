"""Each rule of the graph and of the nest refuses a broken example."""

from dataclasses import replace

import pytest

from diastole import dsl
from diastole.compiler.dsl import ir
from diastole.compiler.front import lower_workload
from diastole.compiler.graph import affine
from diastole.compiler.graph.check import check_graph
from diastole.compiler.graph.stages import (
    Begin,
    Counter,
    End,
    Graph,
    OnArray,
    OnTransposer,
    OnVector,
    Ref,
    Stage,
    dense,
)
from diastole.compiler.nest.check import check_nest
from diastole.compiler.nest.nest import Access, Bound, Filter, Lanewise, Slide, Slot, Use
from diastole.compiler.options import Options
from diastole.dsa.fixed import Alu
from diastole.dsa.hardware import Hardware
from diastole.dsa.isa import Combine

X, Y = ir.Input("x", (8,), ir.DType.I8), ir.Tensor("y", (8,), ir.DType.I8)
OTHER = ir.Tensor("other", (8,), ir.DType.I8)
AT, HALF, STEP = ir.Axis(8), ir.Axis(4), Counter(8)
COPY = Stage(Y, (AT,), dense(X, [AT]), ("copy",))
NEXT = affine.shifted(affine.of(AT), 1)


def graph(*items):
    return Graph(items, (X,), {"y": Y}, frozenset())


def reading(index, *guards):
    return graph(replace(COPY, body=Ref(X, (8,), (index,), guards)))


def summed():
    return ir.Reduce(Combine.ADD, COPY.body, (ir.Axis(2),))


BROKEN_GRAPHS = {
    "End has no Begin": graph(COPY, End()),
    "Begin has no End": graph(Begin(2), COPY),
    "never runs": graph(Begin(0), COPY, End()),
    "another extent than its count": graph(Begin(3, STEP), COPY, End()),
    "'y' is not written in full": graph(
        Stage(Y, (HALF,), ir.Literal(0), ("half",), view=Ref(Y, (8,), (affine.of(HALF),)))
    ),
    "reads 'other' before it is written": graph(replace(COPY, body=dense(OTHER, [AT]))),
    "writes an input": graph(COPY, replace(COPY, out=X)),
    "again that is no state": graph(COPY, replace(COPY)),
    "one of extent 1": graph(replace(COPY, axes=(AT, ir.Axis(1)))),
    "side by side": graph(replace(COPY, body=ir.Binary(Alu.ADD, summed(), summed()))),
    "node of the DSL": graph(replace(COPY, body=ir.Position(NEXT))),
    "unbound axis": reading(affine.of(HALF)),
    "view that does not match": graph(replace(COPY, view=dense(OTHER, [AT]))),
    "counter outside its loop": reading(affine.of(STEP)),
    "wrong size for 'x'": graph(replace(COPY, body=Ref(X, (9,), (NEXT,)))),
    "too many guards": reading(NEXT, *[(NEXT, 8)] * 3),
    "divides an index": reading(ir.Index(((ir.Divided(NEXT, 2, False), 1),))),
    "out of range in 'x'": reading(NEXT),
    "goes out of range": reading(NEXT, (NEXT, 9)),
    "wrong axes along its engine": graph(replace(COPY, kind=OnVector((HALF,)))),
    "no plain copy": graph(replace(COPY, body=ir.Literal(1), kind=OnTransposer((AT,), (AT,)))),
    "no sum of int8 products": graph(replace(COPY, kind=OnArray((AT,), (), "weights"))),
}


def test_sound_graphs_pass():
    check_graph(graph(COPY))
    check_graph(reading(NEXT, (NEXT, 8)))
    row = Stage(Y, (), Ref(X, (8,), (affine.of(STEP),)), ("row",), view=dense(Y, [STEP]))
    check_graph(graph(Begin(8, STEP), row, End()))


@pytest.mark.parametrize("rule", BROKEN_GRAPHS)
def test_a_broken_graph_is_refused(rule):
    with pytest.raises(RuntimeError, match=rule):
        check_graph(BROKEN_GRAPHS[rule])


def nest_of(result):
    (nest,) = lower_workload(dsl.Workload(result), Hardware(), Options(), {}).nests
    return nest


A, B = dsl.input("a", (32, 32), dsl.i8), dsl.input("b", (32, 32), dsl.i8)
PRODUCT = nest_of(dsl.einsum("ik,kj", A, B))
TURNED = nest_of(dsl.compute("turned", (32, 32), dsl.i8, lambda i, j: A[j, i]))
SUM = nest_of(dsl.compute("sum", (32, 32), dsl.i16, lambda i, j: A[i, j] + B[i, j]))
GUARD = Bound((1, 0, 0), 0, 4)


def with_operand(nest, number, **changes):
    operands = list(nest.operands)
    operands[number] = replace(operands[number], **changes)
    return replace(nest, operands=tuple(operands))


def with_step(nest, **changes):
    return replace(nest, outer=(replace(nest.outer[0], **changes),))


def with_kind(nest, **changes):
    return replace(nest, kind=replace(nest.kind, **changes))


PADDED = Access(1, (0,), (Bound((1,), 0, 4),))
BROKEN_NESTS = {
    "does not cover": replace(SUM, loops=(replace(SUM.loops[0], extent=5),)),
    "strides for other loops": with_operand(SUM, 0, strides=(1, 1)),
    "one result": with_operand(SUM, 0, use=Use.RESULT),
    "result along a reduced loop": with_operand(PRODUCT, -1, strides=(32, 1, 1)),
    "out of range in 'a'": with_operand(SUM, 0, offset=1),
    "outside the halo": with_step(SUM, sources=(Access(0, (1,)),)),
    "not neighbours": with_operand(SUM, 0, strides=(-1,), offset=1023),
    "without steps for them": replace(PRODUCT, kind=Lanewise()),
    "not contiguous along a reduced loop": with_kind(PRODUCT, depth=0),
    "differs between the columns": with_operand(PRODUCT, 0, strides=(0, 1, 1)),
    "pads its stationary": with_kind(PRODUCT, stationary=Access(1, (0, 0, 0), (GUARD,))),
    "for each column": replace(
        PRODUCT, kind=Filter(PRODUCT.kind.streamed, PRODUCT.kind.stationary, (Slide(0, 2),) * 2)
    ),
    "transposes rows": with_kind(TURNED, across=TURNED.kind.down),
    "slot before it is written": with_step(SUM, sources=(Slot(0, (0,)),)),
    "pads another source": with_step(SUM, sources=(None, PADDED)),
    "writing its result": with_step(SUM, out=Slot(0, (0,))),
}


def test_sound_nests_pass():
    for nest in (PRODUCT, TURNED, SUM):
        check_nest(nest)


@pytest.mark.parametrize("rule", BROKEN_NESTS)
def test_a_broken_nest_is_refused(rule):
    with pytest.raises(RuntimeError, match=rule):
        check_nest(BROKEN_NESTS[rule])
