"""Finds the bank and the word of an address, for banks of any size and without a divider."""

from dataclasses import dataclass

from amaranth import Cat, Const, Module, Mux, Value

from diastole.rtl.gating import Stages
from diastole.rtl.logic import delay, one_of, wire


@dataclass(frozen=True)
class Access:
    """A request, one cycle after it was made."""

    hits: Value
    """One bit for the bank, if the request is enabled and owns it."""
    bank: Value
    word: Value


def locate(
    m: Module, requests: Stages, name: str, address: Value, owned: Value, bank_words: int
) -> Access:
    """Decode `address` among `len(owned)` banks. No bank outside `owned` is ever hit."""
    banks, word_bits = len(owned), (bank_words - 1).bit_length()
    bank_bits = (banks - 1).bit_length()
    address = wire(m, address, f"{name}_address")
    if bank_words.bit_count() == 1:
        bank, word = address[word_bits:], address[:word_bits]
        hits = Mux(bank[bank_bits:].any(), 0, (1 << bank[:bank_bits])[:banks])
    else:
        below = Cat(address < (number + 1) * bank_words for number in range(banks))
        hits = wire(m, below & ~below.shift_left(1)[:banks], f"{name}_within")
        bank = one_of(hits, (Const(number, bank_bits) for number in range(banks)))
        start = one_of(hits, (Const(number * bank_words) for number in range(banks)))
        word = (address - start)[:word_bits]
    return Access(
        delay(m, hits & owned, f"{name}_hits", reset=True),
        requests.delay(bank[:bank_bits], f"{name}_bank"),
        requests.delay(word, f"{name}_word"),
    )
