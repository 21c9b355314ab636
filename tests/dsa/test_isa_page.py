"""docs/isa.md ends with tables made from `isa.py`. Run this module to bring them up to date."""

import ast
import dataclasses
import enum
import inspect
import itertools
import typing
from pathlib import Path

from diastole.dsa import fixed, isa
from diastole.dsa.formats import field_types, instruction_format, optional_type
from diastole.dsa.hardware import PRESETS

PAGE = Path(__file__).parents[2] / "docs" / "isa.md"
MARK = "<!-- The rest is written by `python -m tests.dsa.test_isa_page`. -->\n"
OPERANDS = (isa.Place, isa.Stream, isa.Span, isa.Guard, isa.Filter, isa.Palette)
CHOICES = (isa.Region, isa.Storage, fixed.Alu, isa.Product, fixed.Rounding, isa.Combine)


def member_notes(kind):
    """The string that follows each member in the source of `kind`."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    notes = {}
    for member, following in itertools.pairwise(definition.body):
        if isinstance(member, ast.Assign | ast.AnnAssign) and isinstance(following, ast.Expr):
            target = member.target if isinstance(member, ast.AnnAssign) else member.targets[0]
            notes[target.id] = " ".join(following.value.value.split())
    return notes


def type_name(annotation):
    if annotation == isa.Source:
        return "`Stream`, or 32 bits for every lane"
    if optional_type(annotation):
        return f"{type_name(optional_type(annotation))}, or none"
    if annotation is bool:
        return "1 bit"
    if typing.get_origin(annotation) is not typing.Annotated:
        return f"`{annotation.__name__}`"
    inner, note = typing.get_args(annotation)
    if isinstance(note, isa.Length):
        return f"{note.items} \N{MULTIPLICATION SIGN} {type_name(typing.get_args(inner)[0])}"
    width = {"address": "*A*", "size": "*A* + 1"}.get(note.width, note.width)
    return f"{width} bits" + ", signed" * note.signed


def section(kind, title=None):
    described = isa.Transfer if kind is isa.Load else kind
    lines = [f"### {title or kind.__name__}", "", inspect.cleandoc(described.__doc__), ""]
    notes = member_notes(described) | member_notes(kind)
    if issubclass(kind, enum.Enum):
        header = "| Name | Code | Notes |"
        rows = [(member.name, member.value) for member in kind]
    else:
        header = "| Field | Type | Notes |"
        rows = [(name, type_name(annotation)) for name, annotation in field_types(kind).items()]
        for field in dataclasses.fields(kind):
            if knob := field.metadata.get("knob"):
                notes[field.name] = f"Only with `{knob}`. {notes.get(field.name, '')}".strip()
    if rows:
        lines += [header, "|---|---|---|"]
        lines += [*(f"| `{name}` | {what} | {notes.get(name, '')} |" for name, what in rows), ""]
    return lines


def reference():
    lines = ["", "| Instruction | Opcode | Words at ref16 |", "|---|---|---|"]
    for kind, opcode in isa.OPCODES.items():
        words = instruction_format(kind, PRESETS["ref16"]).words
        knob = f", only with `{isa.OPCODE_KNOBS[kind]}`" if kind in isa.OPCODE_KNOBS else ""
        lines.append(f"| `{kind.__name__}`{knob} | {opcode} | {words} |")
    lines += ["", "## Instructions", "", *section(isa.Load, "Load and Store")]
    for kind in isa.OPCODES:
        lines += [] if issubclass(kind, isa.Transfer) else section(kind)
    for title, kinds in (("Operands", OPERANDS), ("Choices", CHOICES)):
        lines += [f"## {title}", "", *itertools.chain.from_iterable(map(section, kinds))]
    return "\n".join(lines)


def test_the_page_is_current():
    assert PAGE.read_text(encoding="utf-8").partition(MARK)[2] == reference()


def test_the_page_has_every_class_that_an_instruction_can_hold():
    classes = [each for each in vars(isa).values() if dataclasses.is_dataclass(each)]
    classes = [each for each in classes if isinstance(each, type)]
    expected = {*isa.OPCODES, *OPERANDS, isa.Transfer, isa.Bits, isa.Length}
    assert set(classes) == expected


if __name__ == "__main__":
    prose = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    PAGE.write_text(prose + MARK + reference(), encoding="utf-8")
