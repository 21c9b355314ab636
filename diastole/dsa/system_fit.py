"""How much of each external memory a program needs."""

from diastole.dsa.bus import stated_system
from diastole.dsa.encoding import image_bytes
from diastole.dsa.errors import UserError
from diastole.dsa.program import Program
from diastole.dsa.system import BUFFERS


def buffer_bytes(program: Program) -> dict[str, int]:
    """The size of each of `BUFFERS`. That of the program includes its set-up."""
    images = (program.instructions, program.setup)
    code_bytes = sum(image_bytes(each, program.hardware) for each in images if each)
    return dict(zip(BUFFERS, (code_bytes, *program.region_bytes), strict=True))


def occupancy(program: Program) -> dict[str, int]:
    """The bytes that each memory must hold, by its name. Gaps between buffers do not count."""
    sizes = buffer_bytes(program)
    memories = stated_system(program.hardware).memories
    return {memory.name: sum(sizes[buffer] for buffer in memory.holds) for memory in memories}


def check_fits(program: Program) -> None:
    """Refuse a program that needs more of a memory than its system has."""
    system = stated_system(program.hardware)
    sizes, needed = buffer_bytes(program), occupancy(program)
    for memory in system.memories:
        if memory.size_bytes is None or needed[memory.name] <= memory.size_bytes:
            continue
        parts = ", ".join(f"{buffer} {sizes[buffer]:,}" for buffer in memory.holds)
        way_out = "Use a larger memory, or move a region to another."
        if needed[memory.name] - sizes["workspace"] < memory.size_bytes and (
            "workspace" in memory.holds
        ):
            way_out = f"A larger scratchpad_kib keeps more of the workspace on chip. {way_out}"
        raise UserError(
            f"The program needs {needed[memory.name]:,} bytes of {memory.name} ({parts}), and in "
            f"the system {system.name} it has {memory.size_bytes:,}. {way_out}"
        )
