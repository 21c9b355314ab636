"""Verilog models of SRAM macros, with the pins and polarities of their data sheets."""

import re

PORT = """
  always @(posedge {clock}) begin
    if ({write}) cells[{address}] <= (cells[{address}] & ~{mask}) | ({data_in} & {mask});
    if ({read}) {data_out} <= cells[{address}];
  end
"""


def macro_model(macro):
    word, address = f"[{macro.bits - 1}:0]", f"[{(macro.words - 1).bit_length() - 1}:0]"
    family = {"RM_I": ihp, "sky1": openram, "fake": fakeram}[macro.name[:4]]
    pins, ports = family(macro, word, address)
    body = "".join(PORT.format(**port) for port in ports)
    name = re.sub(r"\W", "_", macro.name)
    cells = f"reg {word} cells [0:{macro.words - 1}];"
    return f"module {name} ({', '.join(pins)});\n  {cells}{body}endmodule\n"


def ihp(macro, word, address):
    pins, ports = [], []
    for p in "AB"[: macro.ports]:
        pins += [f"input {p}_{pin}" for pin in ("CLK", "MEN", "REN", "WEN", "DLY")]
        data = {"ADDR": address, "DIN": word, **({"BM": word} if macro.mask_bits else {})}
        pins += [f"input {bits} {p}_{pin}" for pin, bits in data.items()]
        pins.append(f"output reg {word} {p}_DOUT")
        if "bist" in macro.name:
            pins += [f"input {p}_BIST_{pin}" for pin in ("CLK", "EN", "MEN", "REN", "WEN")]
            pins += [f"input {bits} {p}_BIST_{pin}" for pin, bits in data.items()]
        port = {"clock": f"{p}_CLK", "address": f"{p}_ADDR"}
        port |= {"write": f"{p}_MEN && {p}_WEN", "read": f"{p}_MEN && {p}_REN"}
        port |= {"data_in": f"{p}_DIN", "data_out": f"{p}_DOUT"}
        ports.append(port | {"mask": f"{p}_BM" if macro.mask_bits else everything(macro)})
    return pins, ports


def openram(macro, word, address):
    lanes = macro.bits // (macro.mask_bits or macro.bits)
    pins = ["input clk0, csb0, web0, clk1, csb1", f"input {address} addr0, addr1"]
    pins += [f"input {word} din0", f"output reg {word} dout0, dout1"]
    mask = everything(macro)
    if macro.mask_bits:
        pins.append(f"input [{lanes - 1}:0] wmask0")
        spread = (f"{{{macro.mask_bits}{{wmask0[{n}]}}}}" for n in reversed(range(lanes)))
        mask = f"{{{', '.join(spread)}}}"
    ports = [{"write": "!csb0 && !web0", "read": "!csb0 && web0"}, {"write": 0, "read": "!csb1"}]
    for n, port in enumerate(ports):
        port |= {"clock": f"clk{n}", "address": f"addr{n}", "data_out": f"dout{n}"}
        port |= {"data_in": "din0", "mask": mask}
    return pins, ports


def fakeram(macro, word, address):
    pins, ports = ["input clk, ce_in"], []
    for p in ("",) if macro.ports == 1 else ("_A", "_B"):
        pins += [f"input we_in{p}", f"input {address} addr_in{p}"]
        pins += [f"input {word} wd_in{p}, w_mask_in{p}", f"output reg {word} rd_out{p}"]
        port = {"clock": "clk", "address": f"addr_in{p}", "mask": f"w_mask_in{p}"}
        port |= {"write": f"ce_in && we_in{p}", "read": f"ce_in && !we_in{p}"}
        ports.append(port | {"data_in": f"wd_in{p}", "data_out": f"rd_out{p}"})
    return pins, ports


def everything(macro):
    return f"{{{macro.bits}{{1'b1}}}}"
