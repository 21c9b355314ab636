"""A mapped design as structural Verilog in the library's own cells, for other tools to check."""

from collections.abc import Iterator

from diastole.rtl.synthesis.flat import HIGH, LOW, Design
from diastole.rtl.synthesis.hierarchy import TOP


def structural_verilog(design: Design) -> str:
    """One flat module. The SRAMs are left out, and so are the pins of cells that are not used."""
    names = {LOW: "1'b0", HIGH: "1'b1"}
    for port in design.input_names:
        names |= {int(net): f"{port}_{bit}" for bit, net in enumerate(design.ports[port])}
    inputs = [name for net, name in names.items() if net > HIGH]
    return "\n".join(
        [
            f"module {TOP} ({', '.join(inputs)});",
            *(f"  input {name};" for name in inputs),
            *_instances(design, names),
            "endmodule\n",
        ]
    )


def _instances(design: Design, names: dict[int, str]) -> Iterator[str]:
    for kind, cells in design.cells.items():
        cell = design.library.by_type[kind]
        pins = (*(pin.name for pin in cell.pins), cell.output)
        for inputs, output in zip(cells.inputs.tolist(), cells.outputs.tolist(), strict=True):
            nets = (names.get(net, f"n{net}") for net in (*inputs, output))
            wiring = ", ".join(f".{pin}({net})" for pin, net in zip(pins, nets, strict=True))
            yield f"  {cell.name} u{output} ({wiring});"
