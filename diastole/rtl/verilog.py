"""Writes an accelerator as one self-contained Verilog file."""

import re

from amaranth import ClockDomain
from amaranth.back import rtlil, verilog
from amaranth.lib import wiring

from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import MEMORY_KNOBS, format_knob
from diastole.rtl import names
from diastole.rtl.library import Library, Replicated, flat_ports
from diastole.rtl.top import Accelerator

TOP_MODULE = "diastole_top"

LINT_WAIVERS = {
    "WIDTH": "Yosys writes `!x` for `x == 0`, and leaves extension and truncation implicit.",
    "CASEINCOMPLETE": "Each such `case` follows a default assignment, so it makes no latch.",
    "INITIALDLY": "It only starts a module's `always @*` blocks in event-driven simulators.",
}
"""The Verilator warnings that the file turns off, and why each is harmless."""

_INITIAL_VALUE = re.compile(r"^ *attribute \\init .*\n", re.MULTILINE)
_EMPTY_WIRE = re.compile(r"^ *wire \[-1:0\] \S+ ?;\n", re.MULTILINE)
"""Yosys declares a signal of no bits, which nothing uses, as one of two."""
_WAKER = r"\\\$auto\$verilog_backend\S+ "


def generate(hardware: Hardware) -> str:
    """The Verilog of `hardware`. It does not depend on the knobs that describe the memory."""
    library = Library()
    modules = {TOP_MODULE: _netlist(TOP_MODULE, Accelerator(hardware), library)}
    while missing := [name for name in library.replicated if name not in modules]:
        modules |= {name: _netlist(name, library.replicated[name], library) for name in missing}
    # Chips have no initial values. Without them a simulator can show that the reset is enough.
    netlist = _INITIAL_VALUE.sub("", "\n".join(modules.values()))
    # The public `verilog.convert` takes one design, and starting Yosys for each takes seconds.
    logic = verilog._convert_rtlil_text(netlist, strip_internal_attrs=True)
    logic = names.plain(_woken_at_start(_EMPTY_WIRE.sub("", logic)))
    waivers = [f"// {why}\n/* verilator lint_off {name} */" for name, why in LINT_WAIVERS.items()]
    srams = ["`ifndef DIASTOLE_SRAM_MACROS", *library.srams.values(), "`endif"]
    restored = [f"/* verilator lint_on {name} */" for name in LINT_WAIVERS]
    return "\n".join([_banner(hardware), *srams, *waivers, logic, *restored, ""])


def _netlist(name: str, component: wiring.Component, library: Library) -> str:
    ports = [(port, value, None) for port, _, value in flat_ports(component)]
    body = component
    if isinstance(component, Replicated):
        body = component.build()
        body.domains.sync = domain = ClockDomain(reset_less=True)
        ports.insert(0, ("clk", domain.clk, None))
    text: str = rtlil.convert(body, name, library, ports=ports, emit_src=False)
    return text


def _woken_at_start(logic: str) -> str:
    """Make each `always @*` run once at time 0, or its outputs stay X until an input changes.

    Yosys has every such block read a register with an initializer. In SystemVerilog that is no
    event, but a nonblocking assignment is one, and comes after the blocks have begun to wait.
    """
    logic = re.sub(rf"reg {_WAKER} = 0;", "reg _wake_;\n  initial _wake_ <= 1'b0;", logic)
    return re.sub(_WAKER, "_wake_", logic)


def _banner(hardware: Hardware) -> str:
    knobs = hardware.essential_knobs().items()
    lines = [
        f"Diastole accelerator, hardware id 0x{hardware.identity:08x}. Generated file.",
        "SPDX-License-Identifier: Apache-2.0",
        *(f"  {name} = {format_knob(value)}" for name, value in knobs if name not in MEMORY_KNOBS),
    ]
    return "".join(f"// {line}\n" for line in lines)
