"""Programs as text for people: one instruction a line, with default fields left out."""

import dataclasses
import enum
import json
from collections.abc import Sequence

from diastole.dsa import isa
from diastole.dsa.program import Program

_LEGEND = (
    "; Loops are listed innermost first. A place is address[+register]@banks[~phase];",
    "; full/last@loop is a count of lanes that changes in the last iteration of a loop.",
)


def disassemble(program: Program) -> str:
    """The memory map and the numbered instructions of `program`, layer by layer."""
    hardware = program.hardware
    lines = [f"; For the {hardware.rows}x{hardware.cols} machine {hardware.identity:08x}", *_LEGEND]
    slots = {isa.Region.INPUTS: program.inputs, isa.Region.OUTPUTS: program.outputs}
    for region, size_bytes in zip(isa.Region, program.region_bytes, strict=True):
        lines.append(f"; {region.name.lower()}: {size_bytes} bytes")
        for slot in slots.get(region, ()):
            lines.append(
                f";   {json.dumps(slot.name)} {slot.dtype}{list(slot.shape)} at {slot.offset}"
            )
    layers: dict[int, list[str]] = {}
    for start, name in zip(program.layer_starts, program.layer_names, strict=True):
        layers.setdefault(start, []).append(name)
    digits, depth = len(str(len(program.instructions))), 0
    for index, instruction in enumerate(program.instructions):
        for name in layers.get(index, ()):
            lines += ["", f"; layer {json.dumps(name)}"]
        if isinstance(instruction, isa.Next):
            depth -= 1
        lines.append(f"{index:>{digits}}  {'  ' * depth}{format_instruction(instruction)}")
        if isinstance(instruction, isa.Repeat):
            depth += 1
    return "\n".join(lines) + "\n"


def format_instruction(instruction: isa.Instruction) -> str:
    """One instruction on one line."""
    name = type(instruction).__name__.lower()
    if isinstance(instruction, isa.Repeat):
        return f"{name} {instruction.count}"
    if isinstance(instruction, isa.Next):
        steps = [f"r{number}+={step}" for number, step in enumerate(instruction.steps, 1) if step]
        return " ".join([name, *steps]).replace("+=-", "-=")
    counts = getattr(instruction, "counts", ())
    loops = max((loop + 1 for loop, count in enumerate(counts) if count != 1), default=0)
    if getattr(instruction, "filter", None):
        # Its points move by the inner two strides even when it has one output.
        loops = max(loops, isa.STREAM_LOOPS)
    words = [f"{name:<6}"]
    for field in dataclasses.fields(instruction):
        value = getattr(instruction, field.name)
        if value == field.default or (field.name == "register" and value == 0):
            continue
        if isinstance(value, bool):
            words.append(field.name)
        elif field.name == "register":
            words[-1] += f"+r{value}"
        elif field.name == "guards":
            words += [_guard(guard, loops) for guard in value if guard != isa.Guard()]
        else:
            shown = loops - isa.STREAM_LOOPS if field.name == "w_strides" else loops
            if text := _value(value, max(shown, 0)):
                words.append(f"{field.name}={text}")
    return " ".join(words).rstrip()


def _value(value: object, loops: int) -> str:
    match value:
        case enum.Enum():
            return value.name.lower()
        case tuple():
            return _list(value[:loops])
        case isa.Place(address, first, count, register, phase):
            banks = f"{first}" if count == 1 else f"{first}-{first + count - 1}"
            return f"{address}{_plus(register)}@{banks}" + (f"~{phase}" if phase else "")
        case isa.Span(full, last, loop):
            return str(full) if full == last else f"{full}/{last}@{loop}"
        case isa.Filter(line, taps, w_line_stride, steps):
            return f"(line={line},taps={taps},w_line_stride={w_line_stride},steps={_list(steps)})"
        case isa.Palette(values):
            return "int4" if value == isa.INT4 else _list(values)
        case isa.Stream(storage, place, strides, broadcast):
            kind = "acc" if storage == isa.Storage.ACCUMULATOR else _value(storage, loops)
            spread = ":broadcast" if broadcast else ""
            return f"{kind}:{_value(place, loops)}{_list(strides[:loops])}{spread}"
    return str(value)


def _guard(guard: isa.Guard, loops: int) -> str:
    lane = "+lane" if guard.per_lane else ""
    position = f"{guard.offset}{_plus(guard.register)}{lane}{_list(guard.strides[:loops])}"
    return f"guard=({position}<{guard.bound})"


def _plus(register: int) -> str:
    return f"+r{register}" if register else ""


def _list(values: Sequence[object]) -> str:
    return f"[{','.join(map(str, values))}]" if values else ""
