"""The SRAM wrappers: behavioural Verilog that infers block RAM and can be swapped for a macro."""

from typing import Any

from amaranth import Instance, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from diastole.dsa.memories import Sram
from diastole.rtl.library import Library, flat_ports, instantiate

_WRAPPER = """\
// {words} words of {bits} bits. Nothing depends on the contents at power-up, on read_data in a
// cycle that does not follow a read, or on bits that are read while they are being written.
module {module} (
  input wire clk,
{ports}
);
  (* no_rw_check *) reg [{top_bit}:0] words [0:{top_word}];
  integer part;
  always @(posedge clk) begin
    if ({write})
      for (part = 0; part < {parts}; part = part + 1)
        if (write_mask[part])
          words[{write_address}][part * {step} +: {step}] <= write_data[part * {step} +: {step}];
    if ({read})
      read_data <= words[{read_address}];
  end
endmodule
"""
_ONE_PORT = {
    "read": "enable && !write",
    "write": "enable && write",
    "read_address": "address",
    "write_address": "address",
}
_TWO_PORTS = {name: name for name in _ONE_PORT}


class SramWrapper(wiring.Component):
    """One memory. `read_data` follows a read by one cycle."""

    def __init__(self, sram: Sram) -> None:
        self._sram = sram
        address = In(range(sram.words))
        if sram.ports == 1:
            control = {"enable": In(1), "write": In(1), "address": address}
        else:
            control = {"read": In(1), "read_address": address}
            control |= {"write": In(1), "write_address": address}
        super().__init__(
            {
                **control,
                "write_mask": In(sram.bits // sram.mask_bits),
                "write_data": In(sram.bits),
                "read_data": Out(sram.bits),
            }
        )

    def access(
        self, *, read: Value, read_address: Value, write: Value, write_address: Value
    ) -> list[Any]:
        """The assignments that read and write. With one port they must not be due together."""
        if self._sram.ports == 1:
            address = Mux(write, write_address, read_address)
            return [self.enable.eq(read | write), self.write.eq(write), self.address.eq(address)]
        return [
            self.read.eq(read),
            self.read_address.eq(read_address),
            self.write.eq(write),
            self.write_address.eq(write_address),
        ]

    def elaborate(self, platform: Library) -> Instance:
        sram = self._sram
        if sram.module not in platform.srams:
            ports = (
                f"  {'input wire' if is_input else 'output reg'} [{len(value) - 1}:0] {name}"
                for name, is_input, value in flat_ports(self)
            )
            platform.srams[sram.module] = _WRAPPER.format(
                module=sram.module,
                ports=",\n".join(ports),
                words=sram.words,
                bits=sram.bits,
                top_word=sram.words - 1,
                top_bit=sram.bits - 1,
                parts=sram.bits // sram.mask_bits,
                step=sram.mask_bits,
                **(_ONE_PORT if sram.ports == 1 else _TWO_PORTS),
            )
        return instantiate(sram.module, self)
