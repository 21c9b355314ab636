"""Long arithmetic on one small value, as a lookup in the lanes' table.

A lookup ends a pass of the lanes at no cost, so a chain after a sum's clamp is free. Filling the
table takes a cycle an entry, so only large stages get one.
"""

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.ranges import Bounds
from diastole.compiler.graph.algebra import bounds_of_nodes
from diastole.compiler.graph.folding import constant, is_constant, listed
from diastole.compiler.graph.stages import Graph, Stage, points, replace
from diastole.dsa.fixed import Alu
from diastole.dsa.isa import TABLE_ENTRIES

LEAST_SAVING = 7_000
"""In elements through one pass: well above what filling the table costs on 16 lanes."""
OPERATIONS_PER_PASS = 3


def tabulate(graph: Graph) -> Graph:
    """Give each stage that has no table yet the one that saves it most."""
    return graph.expand(lambda stage: [_tabulated(stage)])


def _tabulated(stage: Stage) -> Stage:
    has_table = any(isinstance(node, ir.Lookup) for node in stage.nodes)
    if has_table or points((*stage.axes, *stage.reduced)) * len(stage.nodes) < LEAST_SAVING:
        return stage
    bounds = bounds_of_nodes(stage.body)
    # A pass follows only one operand back, so where two are computed, one ends a pass.
    ends = {stage.body}
    for node in stage.nodes:
        computed = [part for part in node.operands() if part.operands()]
        ends.update(computed if len(computed) > 1 else ())
    most, best = LEAST_SAVING, None
    for node, arguments in _functions(stage, bounds).items():
        for argument, operations in arguments.items():
            # What is left over from whole passes could share one with the operations that follow.
            spare = OPERATIONS_PER_PASS - 1 if node in ends else 0
            passes = (len(operations) + spare) // OPERATIONS_PER_PASS
            saved = (passes if _is_clamp(argument) else passes - 1) * points(stage.free[node])
            if saved > most and not is_constant(node):
                most, best = saved, (node, argument)
    if best is None:
        return stage
    node, argument = best
    low, high = bounds[argument]
    entry = ir.Axis(high - low + 1)
    function = replace(node, {argument: listed(range(low, high + 1), [entry])})
    table = tuple(constant("table", function, [entry]).data.tolist())
    return stage.with_body(replace(stage.body, {node: ir.Lookup(table, argument, low)}))


def _functions(
    stage: Stage, bounds: dict[ir.Expr, Bounds]
) -> dict[ir.Expr, dict[ir.Expr, frozenset[ir.Expr]]]:
    """For each node, the small values that alone decide it, and the operations in between."""
    functions: dict[ir.Expr, dict[ir.Expr, frozenset[ir.Expr]]] = {}
    for node in stage.nodes:
        varying = [functions[part] for part in node.operands() if not isinstance(part, ir.Literal)]
        own = frozenset([] if _is_clamp(node) else [node])
        functions[node] = {
            argument: own.union(*(other[argument] for other in varying))
            for argument in (varying[0] if varying and not isinstance(node, ir.Reduce) else ())
            if all(argument in other for other in varying)
        }
        # The earliest argument has the most operations behind it, so a few are enough.
        if 0 < bounds[node][1] - bounds[node][0] < TABLE_ENTRIES and len(functions[node]) < 3:
            functions[node][node] = frozenset()
    return functions


def _is_clamp(node: ir.Expr) -> bool:
    limits = isinstance(node, ir.Binary) and node.op in (Alu.MIN, Alu.MAX)
    return limits and isinstance(node.operands()[1], ir.Literal)
