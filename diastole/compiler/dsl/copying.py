"""Copies of a workload's tensors, with some of them changed."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from diastole.compiler.dsl import indices, ir


def copied(
    order: Iterable[ir.Tensor], change: Callable[[ir.Tensor], ir.Tensor]
) -> dict[ir.Tensor, ir.Tensor]:
    """`change` of each tensor of `ir.in_order`, after its sources are replaced by their copies."""
    copies: dict[ir.Tensor, Any] = {}
    loops: dict[ir.Iteration, ir.Iteration] = {}

    def redirect(read: ir.Read) -> ir.Expr:
        return replace(read, tensor=copies[read.tensor])

    def each(tensors: Iterable[ir.Tensor]) -> tuple[Any, ...]:
        # An argument that its step never reads has no copy.
        return tuple(copies.get(tensor, tensor) for tensor in tensors)

    def rebuilt(tensor: ir.Tensor) -> ir.Tensor:
        match tensor:
            case ir.Computed():
                return replace(tensor, body=indices.replace_reads(tensor.body, redirect))
            case ir.Reshaped():
                return replace(tensor, source=copies[tensor.source])
            case ir.Gathered():
                source, positions = each(tensor.sources())
                return replace(tensor, source=source, positions=positions)
            case ir.Updated():
                source, part, position = each(tensor.sources())
                return replace(tensor, source=source, part=part, position=position)
            case ir.Iterated(iteration=old):
                if old not in loops:
                    loops[old] = replace(
                        old,
                        initial=each(old.initial),
                        states=each(old.states),
                        updated=each(old.updated),
                        sequences=each(old.sequences),
                        rows=each(old.rows),
                        results=each(old.results),
                    )
                return replace(tensor, iteration=loops[old])
        return tensor

    for tensor in order:
        if tensor not in copies:
            copies[tensor] = change(rebuilt(tensor))
    return copies
