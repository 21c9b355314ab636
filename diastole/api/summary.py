"""The figures of a run in words, for the terminal and for notebooks."""

from collections.abc import Mapping
from typing import Any

from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import MEMORY_KNOBS, format_knob


def number(value: float) -> str:
    """Four significant digits, and no exponent for large values."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def describe(hardware: Hardware) -> str:
    """The knobs that make this machine, as `--set` spells them."""
    replaced = MEMORY_KNOBS if hardware.system else ()
    knobs = hardware.essential_knobs().items()
    return " ".join(f"{name}={format_knob(value)}" for name, value in knobs if name not in replaced)


def resource_facts(resources: Mapping[str, float]) -> list[tuple[str, str]]:
    """A line on an FPGA, and otherwise none."""
    counts = ", ".join(f"{count:,.0f} {name}" for name, count in resources.items())
    return [("resources", f"{counts}, estimated")] if resources else []


def summarize(run: Mapping[str, Any], hardware: Hardware) -> list[tuple[str, str]]:
    """Each main figure of `Simulation.to_json`, with its name."""
    share = f", for {run['timed_share']:.0%} of the MACs" if run["host_macs"] else ""
    on_host = f"; {run['host_macs']:,} more on the host" if run["host_macs"] else ""
    facts = [
        ("hardware", describe(hardware)),
        ("cycles", f"{run['cycles']:,} {_origin(run)}{share}"),
    ]
    if run["setup_cycles"]:
        facts.append(("set-up", f"{run['setup_cycles']:,} cycles, once before the first run"))
    facts += [
        ("MACs", f"{run['macs']:,}, {run['utilization']:.1%} utilization{on_host}"),
        ("latency", f"{number(run['latency_ms'])} ms at {run['clock_mhz']:g} MHz{share}"),
        ("area", f"{number(run['area_mm2'])} mm² in {run['technology']}, before layout"),
        *resource_facts(run["resources"]),
        (
            "energy",
            f"{number(run['energy_uj'])} µJ, {number(run['power_mw'])} mW while running{share}",
        ),
    ]
    if run["tokens_per_second"]:
        prefill = f"{run['prefill_cycles']:,} cycles for a prompt of half the context"
        facts += [("tokens", f"{number(run['tokens_per_second'])} a second"), ("prefill", prefill)]
    for name, moved in run["traffic"].items():
        amounts = f"{moved['bytes_read']:,} bytes read, {moved['bytes_written']:,} written"
        facts.append(("traffic", f"{name}: {amounts}, {number(moved['energy_uj'])} µJ"))
    if run["error"] is not None:
        facts.append(("error", f"{run['error']:.2%} against the float model"))
    return facts


def _origin(run: Mapping[str, Any]) -> str:
    if run["rtl_cycles"] is None:
        return "by the timing model"
    if run["engine"] == "soc":
        return f"on the SoC ({run['model_cycles']:,} by the timing model), with every value checked"
    if run["rtl_cycles"] == run["model_cycles"]:
        return "on RTL, equal to the timing model, with every value checked"
    return f"on RTL with stalls ({run['model_cycles']:,} without), with every value checked"
