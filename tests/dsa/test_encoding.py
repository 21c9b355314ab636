import dataclasses

import pytest

from diastole.dsa import isa
from diastole.dsa.encoding import decode, encode, encode_instruction, instruction_offsets
from diastole.dsa.errors import UserError
from diastole.dsa.formats import WORD_BITS, instruction_format
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import SWITCHES
from tests.machines import FEATURED, SMALL, TINY
from tests.random_programs import random_program
from tests.sim import programs

MACHINES = (TINY, SMALL, FEATURED, Hardware(scratchpad_kib=4096))


@pytest.mark.parametrize("hardware", MACHINES)
@pytest.mark.parametrize("kind", isa.OPCODES)
def test_fields_do_not_overlap_and_fit_their_words(kind, hardware):
    layout = instruction_format(kind, hardware)
    pieces = [piece for field in layout.fields for piece in field.pieces]
    bits = [bit for first, width in pieces for bit in range(first, first + width)]
    assert len(bits) == len(set(bits))
    assert max(bits) < layout.words * WORD_BITS


@pytest.mark.parametrize("hardware", MACHINES[:3])
@pytest.mark.parametrize("seed", range(3))
def test_a_decoded_image_encodes_to_the_same_bytes(hardware, seed):
    program, _ = random_program(hardware, seed)
    image = encode(program)
    instructions = decode(image, hardware)
    assert list(map(type, instructions)) == list(map(type, program.instructions))
    assert encode(dataclasses.replace(program, instructions=instructions)) == image


@pytest.mark.parametrize("kind", isa.OPCODES)
def test_optional_fields_move_no_others(kind):
    plain = instruction_format(kind, Hardware()).fields
    featured = instruction_format(kind, Hardware(**dict.fromkeys(SWITCHES, True))).fields
    assert featured[: len(plain)] == plain


def test_streams_immediates_and_negative_strides_come_back_as_they_were():
    a = programs.stream(programs.bank(3, 40, register=5, phase=2), -4, 12)
    guards = (isa.Guard(-1, 7, (1, -3, 0, 0, 0, 0), True, 9), isa.Guard())
    vector = programs.vector(
        (5, 3), programs.stream(programs.bank(1)), a, c=-(1 << 31), guards=guards
    )
    program = programs.program(vector)
    assert decode(encode(program), SMALL) == program.instructions


def test_a_next_holds_the_step_of_register_n_in_its_nth_32_bits():
    words = encode_instruction(isa.Next(tuple(range(101, 116))), SMALL)
    assert list(memoryview(words).cast("I")) == [isa.OPCODES[isa.Next], *range(101, 116)]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (
            {"counts": (4096, 1, 1)},
            r"Instruction 1: Load.counts\[0\] = 4096 must be from 1 to 4095",
        ),
        ({"counts": (1, 0, 1)}, r"counts\[1\] = 0 must be from 1"),
        ({"counts": (1, 1)}, "counts has 2 items and must have 3"),
        ({"place": isa.Place(0, 0, 1, register=16)}, "place.register = 16"),
        ({"limit": -1}, "limit = -1"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(change, complaint):
    load = dataclasses.replace(programs.load(programs.bank(1)), **change)
    with pytest.raises(UserError, match=complaint):
        encode(programs.program(load))


def test_a_damaged_image_is_refused_with_the_place():
    program = programs.program()
    image, halt = encode(program), instruction_offsets(program.instructions, SMALL)[1]
    for damaged, complaint in (
        (image[:halt], f"byte {halt}: it ends without a halt"),
        (image[: halt - 1], "byte 0: it ends inside an instruction"),
        (image[:halt] + b"\x0f" * 16, f"byte {halt}: there is no opcode 15"),
    ):
        with pytest.raises(UserError, match=complaint):
            decode(damaged, SMALL)
