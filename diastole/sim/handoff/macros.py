"""SRAM wrappers that are built from a technology's macros, as the cost model tiles them."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from diastole.dsa.cost.macros import Macro, Tiling, writable_bits
from diastole.dsa.cost.technology import Technology
from diastole.dsa.hardware import Hardware
from diastole.dsa.memories import Sram


class _Wires(NamedTuple):
    """What one macro is connected to, as Verilog expressions."""

    read: str
    write: str
    read_address: str
    write_address: str
    mask: str
    write_data: str
    read_data: str

    @property
    def address(self) -> str:
        """For a port that does both."""
        return f"{self.write} ? {self.write_address} : {self.read_address}"


def macro_wrappers(hardware: Hardware, technology: Technology) -> str:
    """The Verilog that takes the place of the behavioural wrappers."""
    heading = (
        "// The SRAMs of diastole_top.v in macros. Define DIASTOLE_SRAM_MACROS for that file, and\n"
        "// add this one and the macros' own models.\n"
    )
    return "\n".join([heading, *(_wrapper(*each) for each in technology.srams(hardware))])


def _wrapper(sram: Sram, tiling: Tiling) -> str:
    top = max(sram.words - 1, 1).bit_length() - 1
    if sram.ports == 1:
        ports = ["enable", "write", f"[{top}:0] address"]
        control = _Wires("enable && !write", "enable && write", "address", "address", "", "", "")
    else:
        ports = ["read", f"[{top}:0] read_address", "write", f"[{top}:0] write_address"]
        control = _Wires("read", "write", "read_address", "write_address", "", "", "")
    ports += [
        f"[{sram.bits // sram.mask_bits - 1}:0] write_mask",
        f"[{sram.bits - 1}:0] write_data",
    ]
    return "\n".join(
        [
            f"module {sram.module} (",
            *(f"  input wire {port}," for port in ("clk", *ports)),
            f"  output wire [{sram.bits - 1}:0] read_data",
            ");",
            f"  reg [{top}:0] was_read;",
            f"  always @(posedge clk) if ({control.read}) was_read <= {control.read_address};",
            *(line for column in _columns(sram, tiling) for line in _stack(sram, control, *column)),
            "endmodule\n",
        ]
    )


def _columns(sram: Sram, tiling: Tiling) -> Iterator[tuple[tuple[Macro, ...], range]]:
    """Each stack of macros with the bits of the word that it holds."""

    def masks(stack: tuple[Macro, ...]) -> bool:
        return all(macro.mask_bits and sram.mask_bits % macro.mask_bits == 0 for macro in stack)

    # A macro with no mask of its own must lie within one write enable, so those come first.
    stacks, low = sorted(tiling.columns, key=masks), 0
    while low < sram.bits:
        stack = stacks.pop(0) if len(stacks) > 1 else stacks[0]
        high = low + min(writable_bits(macro, sram.bits, sram.mask_bits) for macro in stack)
        limit = sram.bits if masks(stack) else (low // sram.mask_bits + 1) * sram.mask_bits
        yield stack, range(low, min(high, limit))
        low = min(high, limit)


def _stack(sram: Sram, control: _Wires, stack: tuple[Macro, ...], bits: range) -> Iterator[str]:
    first, choices = 0, []
    for macro in stack:
        name, end = f"bits{bits.start}_words{first}", first + macro.words
        step = macro.mask_bits or macro.bits
        starts = range(bits.start, bits.start + macro.bits, step)
        enables = [f"write_mask[{n // sram.mask_bits}]" if n in bits else "1'b0" for n in starts]
        address_bits = (macro.words - 1).bit_length()
        for side in ("read", "write"):
            enable, address = getattr(control, side), getattr(control, f"{side}_address")
            unmasked = f" && {enables[0]}" if side == "write" and not macro.mask_bits else ""
            inside = f"{address} >= {first} && {address} < {end}"
            yield f"  wire {name}_{side} = {enable} && {inside}{unmasked};"
            yield f"  wire [{address_bits - 1}:0] {name}_{side}_address = {address} - {first};"
        held = f"[{bits.stop - 1}:{bits.start}]"
        yield f"  wire [{macro.bits - 1}:0] {name}_write_data = write_data{held};"
        yield f"  wire [{macro.bits - 1}:0] {name}_read_data;"
        yield f"  wire [{len(enables) - 1}:0] {name}_mask = {{{', '.join(enables[::-1])}}};"
        wires = _Wires(*(f"{name}_{field}" for field in _Wires._fields))
        connect = next((each for start, each in _FAMILIES if macro.name.startswith(start)), _plain)
        pins = ", ".join(f".{pin}({wire})" for pin, wire in connect(macro, wires).items())
        yield f"  {re.sub(r'[^A-Za-z0-9_]', '_', macro.name)} {name} ({pins});"
        choices.append((end, f"{name}_read_data"))
        first = end
    earlier = "".join(f"was_read < {end} ? {data} : " for end, data in choices[:-1])
    yield f"  assign read_data[{bits.stop - 1}:{bits.start}] = {earlier}{choices[-1][1]};"


def _ihp(macro: Macro, wires: _Wires) -> Mapping[str, str]:
    """With two ports, A writes and B reads."""
    off = "1'b0"
    if macro.ports == 1:
        ports = {"A": (wires.read, wires.write, wires.address, wires.read_data)}
    else:
        ports = {
            "A": (off, wires.write, wires.write_address, ""),
            "B": (wires.read, off, wires.read_address, wires.read_data),
        }
    pins: dict[str, str] = {}
    for port, (read, write, address, data) in ports.items():
        own = {"CLK": "clk", "MEN": f"{read} || {write}", "REN": read, "WEN": write, "DLY": "1'b1"}
        own |= {"ADDR": address, "DIN": wires.write_data, "DOUT": data}
        if macro.mask_bits:
            own["BM"] = wires.mask
        if "bist" in macro.name:
            own |= {f"BIST_{pin}": off for pin in ("CLK", "EN", "MEN", "REN", "WEN")}
            own |= {f"BIST_{pin}": own[pin] for pin in ("ADDR", "DIN", "BM") if pin in own}
        pins |= {f"{port}_{pin}": wire for pin, wire in own.items()}
    return pins


def _openram(macro: Macro, wires: _Wires) -> Mapping[str, str]:
    """Port 0 writes and port 1 reads. Their selects are active low."""
    writing = {"csb0": f"!{wires.write}", "web0": "1'b0", "addr0": wires.write_address}
    writing |= {
        "din0": wires.write_data,
        "dout0": "",
        **({"wmask0": wires.mask} if macro.mask_bits else {}),
    }
    reading = {"csb1": f"!{wires.read}", "addr1": wires.read_address, "dout1": wires.read_data}
    return {"clk0": "clk", "clk1": "clk", **writing, **reading}


def _fakeram(macro: Macro, wires: _Wires) -> Mapping[str, str]:
    def port(suffix: str, write: str, address: str, data: str) -> dict[str, str]:
        own = {"we_in": write, "addr_in": address, "rd_out": data}
        own |= {"wd_in": wires.write_data, "w_mask_in": wires.mask}
        return {pin + suffix: wire for pin, wire in own.items()}

    pins = {"clk": "clk", "ce_in": f"{wires.read} || {wires.write}"}
    if macro.ports == 1:
        return pins | port("", wires.write, wires.address, wires.read_data)
    writing = port("_A", wires.write, wires.write_address, "")
    return pins | writing | port("_B", "1'b0", wires.read_address, wires.read_data)


def _plain(macro: Macro, wires: _Wires) -> Mapping[str, str]:
    """Liberty does not say what a pin means, so any other macro needs a shell with these pins."""
    return {"clk": "clk", **wires._asdict()}


_FAMILIES: tuple[tuple[str, Callable[[Macro, _Wires], Mapping[str, str]]], ...] = (
    ("RM_IHPSG13_", _ihp),
    ("sky130_sram_", _openram),
    ("fakeram", _fakeram),
)
"""How to connect the macros whose names start so."""
