"""A whole job for the accelerator: named outputs and all that they are made from."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from diastole.compiler.dsl import indices, ir, scopes
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.dsl.evaluate import evaluate
from diastole.compiler.dsl.printer import format_workload
from diastole.compiler.dsl.tensors import Tensor, checked_tensor, declaration_order
from diastole.compiler.host import Host
from diastole.dsa.fixed import Rounding
from diastole.dsa.isa import Combine

AnyTensor: TypeAlias = Tensor | ir.Tensor
_KEYWORDS = "name inputs host notes meaningful sample updates error repeats scales".split()  # noqa: SIM905


class Workload:
    """The tensors to compute, given one by one, in a list or as a mapping from output names.

    Inputs are those that the outputs depend on, in the order of their declaration, unless `inputs`
    lists them. `sample` draws inputs that suit the workload better than uniform noise does, for
    some or all of them. `notes` are said to the user, and `meaningful` is False where only the
    cost is, not the values. `updates` gives each `dsl.state` its value for the next run. `error` is
    the relative RMS error against the float model that it was quantized from, if that was measured.
    `repeats` says how often the program makes an output that shares nothing with the others, so
    that a piece of a layer can be timed in place of the whole. `scales` gives inputs and outputs
    their scale and zero point by name, for an export's header.
    """

    shares_state = False
    """Whether another workload uses its state too, which then stays in the workspace."""
    beside: "Workload | None" = None
    """A workload whose constants and state this one's program finds where that one keeps them."""

    def __init__(
        self,
        *outputs: AnyTensor | Sequence[AnyTensor] | Mapping[str, AnyTensor],
        name: str = "workload",
        inputs: Iterable[AnyTensor] | None = None,
        host: Host | None = None,
        notes: Iterable[str] = (),
        meaningful: bool = True,
        sample: Callable[[np.random.Generator], Mapping[str, ir.Array]] | None = None,
        updates: Mapping[Tensor, Tensor] | Mapping[ir.Persistent, ir.Tensor] | None = None,
        error: float | None = None,
        repeats: Mapping[str, int] | None = None,
        scales: Mapping[str, tuple[float, int]] | None = None,
    ) -> None:
        self.name = name
        self.host = host
        self.notes = tuple(notes)
        self.meaningful = meaningful
        self.sample = sample
        self.error = error
        self.repeats = dict(repeats or {})
        self.scales = dict(scales or {})
        self.outputs = _named_outputs(outputs)
        self.updates = _checked_updates(updates or {})
        results = [*self.outputs.values(), *self.updates.values()]
        self.tensors = tuple(ir.in_order([*results, *self.updates]))
        self.inputs = _ordered_inputs(self.tensors, inputs)
        states = scopes.open_states(self.tensors)
        for tensor in results:
            if states[tensor]:
                raise refusal(
                    f"The output {tensor.name!r} depends on a tensor from inside a step of "
                    "dsl.iterate. Make that tensor part of the state, and use what dsl.iterate "
                    "returns."
                )
        for tensor in self.tensors:
            if isinstance(tensor, ir.Persistent) and tensor not in self.updates:
                raise refusal(
                    f"The state {tensor.name!r} is read but never updated. Give its next value, as "
                    "in dsl.Workload(y, updates={state: new}), or make it a dsl.constant."
                )

    def replace(self, **changes: Any) -> "Workload":
        """A copy with other `outputs`, or other keyword arguments."""
        arguments = {key: getattr(self, key) for key in _KEYWORDS} | changes
        return Workload(arguments.pop("outputs", self.outputs), **arguments)

    @cached_property
    def layer_macs(self) -> dict[str, int]:
        """Multiply-accumulates by layer, for every layer with work to do at run time."""
        times = scopes.repetitions(self.tensors)
        for output, count in self.repeats.items():
            times |= {t: times[t] * count for t in ir.in_order([self.outputs[output]])}
        varying: set[ir.Tensor] = set()
        layers: dict[str, int] = {}
        for tensor in self.tensors:
            given = isinstance(tensor, ir.Input | ir.Persistent | ir.State)
            if given or not varying.isdisjoint(tensor.sources()):
                varying.add(tensor)
                if isinstance(tensor, ir.Computed):
                    name = tensor.layer or tensor.name
                    layers[name] = layers.get(name, 0) + count_macs(tensor) * times[tensor]
        return layers

    @property
    def macs(self) -> int:
        return sum(self.layer_macs.values())

    def random_inputs(self, seed: int = 0) -> dict[str, ir.Array]:
        """Seeded values for every input: from `sample`, or else uniform over the type."""
        generator = np.random.default_rng(seed)
        arrays = dict(self.sample(generator)) if self.sample else {}
        for tensor in self.inputs:
            if tensor.name not in arrays:
                kind = tensor.dtype
                arrays[tensor.name] = generator.integers(kind.low, kind.high + 1, tensor.shape)
        return {t.name: np.asarray(arrays[t.name], t.dtype.value) for t in self.inputs}

    def evaluate(
        self, inputs: Mapping[str, ir.Array], state: MutableMapping[str, ir.Array] | None = None
    ) -> dict[str, ir.Array]:
        """One run's outputs by name, computed with NumPy.

        The run starts from `state` and leaves its own there. What that lacks has its initial value,
        so several runs begin with an empty dict.
        """
        count = len(self.outputs)
        values = evaluate([*self.outputs.values(), *self.updates.values()], inputs, state)
        if state is not None:
            state.update(zip((old.name for old in self.updates), values[count:], strict=True))
        return dict(zip(self.outputs, values[:count], strict=True))

    def fingerprint(self) -> str:
        """A hash of the definitions, tables and constants: equal ones compute the same."""
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        _, _, definitions = format_workload(self).partition("\n")
        digest = hashlib.sha256(definitions.encode())
        for tensor in self.tensors:
            if isinstance(tensor, ir.Constant):
                digest.update(tensor.data.tobytes())
            elif isinstance(tensor, ir.Persistent):
                digest.update(tensor.initial.data.tobytes())
            elif isinstance(tensor, ir.Computed):
                tables = [
                    node.table for node in ir.walk(tensor.body) if isinstance(node, ir.Lookup)
                ]
                digest.update(repr(tables).encode())
        return digest.hexdigest()

    def __getstate__(self) -> dict[str, object]:
        # With sources first, pickle meets each tensor's sources already saved and stays shallow.
        return {"tensors": self.tensors, **vars(self)}

    def __repr__(self) -> str:
        return f"<Workload {self.name!r}: {list(self.inputs)} to {list(self.outputs.values())}>"


def count_macs(tensor: ir.Computed) -> int:
    """How many products of two tensors' elements are summed to make `tensor` once."""
    free = indices.free_axes(tensor.body)
    from_data: set[ir.Expr] = set()
    summed: set[ir.Expr] = set()
    for node in free:
        if isinstance(node, ir.Read) or not from_data.isdisjoint(node.operands()):
            from_data.add(node)
        if isinstance(node, ir.Reduce) and node.op is Combine.ADD:
            summed.update(ir.walk(node.body))
    return sum(
        math.prod(axis.extent for axis in free[node])
        for node in summed
        if isinstance(node, ir.Scale)
        and node.rounding is Rounding.FLOOR
        and from_data.issuperset((node.value, node.multiplier))
    )


def _unwrapped(item: object, what: str) -> ir.Tensor:
    return item if isinstance(item, ir.Tensor) else checked_tensor(item, what).node


def _named_outputs(given: Sequence[object]) -> dict[str, ir.Tensor]:
    what = "An output of a workload"
    wishes: list[tuple[str, ir.Tensor]] = []
    for group in given:
        if isinstance(group, Mapping):
            wishes += [(str(name), _unwrapped(item, what)) for name, item in group.items()]
        else:
            items = group if isinstance(group, list | tuple) else (group,)
            wishes += [(node.name, node) for node in (_unwrapped(item, what) for item in items)]
    if not wishes:
        raise refusal("A workload needs at least one output, as in dsl.Workload(y).")
    outputs: dict[str, ir.Tensor] = {}
    for wish, tensor in wishes:
        name, count = wish, 1
        while name in outputs:
            count += 1
            name = f"{wish}_{count}"
        outputs[name] = tensor
    return outputs


def _checked_updates(given: Mapping[Any, Any]) -> dict[ir.Persistent, ir.Tensor]:
    updates: dict[ir.Persistent, ir.Tensor] = {}
    for key, value in given.items():
        old, new = _unwrapped(key, "A key of `updates`"), _unwrapped(value, "A state's next value")
        if not isinstance(old, ir.Persistent):
            raise refusal(f"{old.name!r} is updated, but dsl.state did not make it.")
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise refusal(f"A state keeps its shape and type, so {old} cannot become {new}.")
        if any(other.name == old.name for other in updates):
            raise refusal(f"Two states are called {old.name!r}. Give each a name of its own.")
        updates[old] = new
    return updates


def _ordered_inputs(
    tensors: Sequence[ir.Tensor], listed: Iterable[AnyTensor] | None
) -> tuple[ir.Input, ...]:
    used = sorted((t for t in tensors if isinstance(t, ir.Input)), key=declaration_order)
    inputs: dict[str, ir.Input] = {}
    for item in used if listed is None else listed:
        node = _unwrapped(item, "An input of a workload")
        if not isinstance(node, ir.Input):
            raise refusal(f"{node.name!r} is listed as an input, but dsl.input did not make it.")
        if node.name in inputs:
            raise refusal(f"Two inputs are called {node.name!r}. Give each a name of its own.")
        inputs[node.name] = node
    for node in used:
        if inputs.get(node.name) is not node:
            raise refusal(f"The outputs depend on {node.name!r}. Add it to `inputs`.")
    return tuple(inputs.values())
