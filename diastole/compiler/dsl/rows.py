"""Reading and replacing rows at positions that are known only when the program runs."""

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.dsl.tensors import (
    Tensor,
    checked_dimension,
    checked_header,
    checked_tensor,
    current_layer,
)


def gather(
    tensor: Tensor, positions: Tensor, dimension: int = 0, *, name: str | None = None
) -> Tensor:
    """The rows of `tensor` along `dimension` that `positions` names, as `numpy.take` gives them.

    A position out of range, a negative one too, takes the nearest row.
    """
    source = checked_tensor(tensor, "What is gathered from").node
    chosen = checked_tensor(positions, "The positions of dsl.gather").node
    along = checked_dimension(dimension, tensor.ndim, "The dimension to gather along")
    shape = (*source.shape[:along], *chosen.shape, *source.shape[along + 1 :])
    header = checked_header(name or f"{source.name}_rows", shape, source.dtype)
    return Tensor(ir.Gathered(*header, source, chosen, along, layer=current_layer()))


def update(
    tensor: Tensor, part: Tensor, position: Tensor, dimension: int = 0, *, name: str | None = None
) -> Tensor:
    """`tensor` with `part` in place of its rows along `dimension` from `position` on.

    `position` has one element. It is clamped, so that all of `part` lies inside.
    """
    old = checked_tensor(tensor, "What is updated").node
    new = checked_tensor(part, "The part of dsl.update").node
    start = checked_tensor(position, "The position of dsl.update").node
    along = checked_dimension(dimension, tensor.ndim, "The dimension to update along")
    others = [(len(t.shape), t.shape[:along], t.shape[along + 1 :], t.dtype) for t in (old, new)]
    if others[0] != others[1] or new.shape[along] > old.shape[along]:
        raise refusal(
            f"{new} cannot be a part of {old}. It needs the same type and shape, except that it "
            f"may be shorter in dimension {along}."
        )
    if start.size != 1:
        raise refusal(f"The position of dsl.update is one number, but {start} has {start.size}.")
    header = checked_header(name or f"{old.name}_updated", old.shape, old.dtype)
    return Tensor(ir.Updated(*header, old, new, start, along, layer=current_layer()))
