"""When the load and the store engine can accept again, and when their transfers end."""

from diastole.dsa import bus, latency
from diastole.dsa.hardware import Hardware

_READ, _WRITE = 0, 1
_LOAD_REQUEST_CYCLES = 1 + latency.LOAD_ADDRESS_CYCLES
_STORE_REQUEST_CYCLES = 1 + latency.STORE_DATA_CYCLES


class FreeBus:
    """One plain memory, which moves beats as soon as its bandwidth allows. Work counts beats."""

    def __init__(self, hardware: Hardware) -> None:
        (memory,) = bus.stated_system(hardware).memories
        self._cost, self._credit = bus.rate(memory, hardware)
        self._due = [0, 0]
        """When the memory opens for a read and for a write, in cycles times the credit."""

    def load(self, accept: int, work: int, latency_cycles: int) -> tuple[int, int]:
        """The cycle in which the engine can accept again, and that in which the load ends."""
        last = self._last_beat(_READ, accept + _LOAD_REQUEST_CYCLES + latency_cycles, work)
        return accept + work, last + latency.LOAD_WRITE_CYCLES

    def store(self, accept: int, work: int, latency_cycles: int) -> tuple[int, int]:
        last = self._last_beat(_WRITE, accept + _STORE_REQUEST_CYCLES, work)
        return last + 1, last + latency_cycles + latency.STORE_RESPONSE_CYCLES

    def _last_beat(self, direction: int, waiting: int, beats: int) -> int:
        """When the memory moves the last of `beats` that are waiting from that cycle on."""
        cost, credit, due = self._cost, self._credit, self._due[direction]
        if due <= (waiting - 1) * credit:
            due = waiting * credit
        self._due[direction] = due = due + beats * cost
        return -((cost - due) // credit)

    def save(self, now: int) -> tuple[int, int]:
        paid = now * self._credit
        return max(self._due[_READ] - paid, 0), max(self._due[_WRITE] - paid, 0)

    def restore(self, saved: tuple[int, int], now: int) -> None:
        paid = now * self._credit
        self._due = [saved[_READ] + paid, saved[_WRITE] + paid]


class PacedBus:
    """Engines that follow the schedules of `dsa.bus`. Work counts a schedule's cycles."""

    def __init__(self) -> None:
        self._answered = [0, 0]
        """The cycle after the last answer that each engine's schedule expects."""

    def load(self, accept: int, work: int, latency_cycles: int) -> tuple[int, int]:
        ready = self._follow(_READ, accept, work, latency_cycles)
        return ready, ready + latency_cycles + bus.PACED_LOAD_CYCLES

    def store(self, accept: int, work: int, latency_cycles: int) -> tuple[int, int]:
        ready = self._follow(_WRITE, accept, work + bus.PACED_SEND_CYCLES, latency_cycles)
        return ready, ready + latency_cycles + bus.PACED_STORE_CYCLES

    def _follow(self, direction: int, accept: int, cycles: int, latency_cycles: int) -> int:
        """The end of a schedule. Answers come in order, so it waits for a slower memory's."""
        end = max(accept + 1, self._answered[direction] - latency_cycles) + cycles
        self._answered[direction] = end + 1 + latency_cycles
        return end

    def save(self, now: int) -> tuple[int, int]:
        return max(self._answered[_READ] - now, 0), max(self._answered[_WRITE] - now, 0)

    def restore(self, saved: tuple[int, int], now: int) -> None:
        self._answered = [saved[_READ] + now, saved[_WRITE] + now]
