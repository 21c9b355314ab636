"""The commands about hardware and tools: generate, export, synth, calibrate and doctor."""

import platform
from argparse import Namespace
from dataclasses import asdict

import diastole
from diastole.cli import shared, values
from diastole.cli.terminal import Output, Status, printable, table


def generate(arguments: Namespace, status: Status) -> Output:
    hardware = diastole.load_hardware(values.hardware(arguments, status))
    status.show("Generating Verilog")
    path = diastole.generate(arguments.out, hardware, prefix=arguments.prefix)
    return Output(
        {"verilog": str(path), "hardware": hardware.knobs()}, [f"Wrote {printable(path)}"]
    )


def export(arguments: Namespace, status: Status) -> Output:
    hardware = diastole.load_hardware(values.hardware(arguments, status))
    prices = {"technology": arguments.tech, "device": arguments.device}
    compiler = {**values.compiler(arguments), **prices, "clock_mhz": arguments.clock_mhz}
    status.show("Reading workloads")
    workloads = [values.workload(source, arguments, hardware) for source in arguments.workloads]
    status.show("Compiling, and generating Verilog")
    exported = diastole.export(
        workloads,
        arguments.out,
        hardware,
        seed=arguments.seed,
        prefix=arguments.prefix,
        soc=arguments.soc,
        log=status.log,
        **compiler,
    )
    hardware = next(iter(exported.values())).hardware
    programs = []
    for name, each in exported.items():
        programs.append({"name": name, **shared.compiled_facts(status, each)})
    rows = [(name, each.cycles) for name, each in exported.items()]
    lines = [f"Wrote {printable(arguments.out)}. Run `make` there to check it."]
    if arguments.soc:
        lines.append("Run `python soc/build.py` there for the bitstream.")
    return Output(
        {"out": arguments.out, "hardware": hardware.knobs(), "programs": programs},
        [table(("program", "cycles"), rows), "", *lines],
    )


def synth(arguments: Namespace, status: Status) -> Output:
    status.show("Synthesizing")
    hardware = values.hardware(arguments, status)
    result = diastole.synth(
        hardware,
        liberty=arguments.liberty,
        sram=arguments.sram,
        device=arguments.device,
        technology=arguments.tech,
        activity=arguments.activity and values.workload(arguments.activity, arguments, hardware),
        route=not arguments.no_route,
        log=status.log,
    )
    return Output(result.to_json(), [printable(result.summary())])


def calibrate(arguments: Namespace, status: Status) -> Output:
    status.show("Calibrating")
    technology, path = diastole.calibrate(
        arguments.out,
        liberty=arguments.liberty,
        sram=arguments.sram,
        device=arguments.device,
        name=arguments.name,
        activity=arguments.activity,
        log=status.log,
    )
    return Output(
        {"technology": technology.name, "basis": technology.basis, "file": str(path)},
        [printable(technology.basis), printable(f"Wrote {path}. Select it with --tech {path}")],
    )


def doctor(arguments: Namespace, status: Status) -> Output:
    status.show("Looking for tools")
    findings = diastole.doctor(install=arguments.install, log=status.log)
    version, python = diastole.__version__, platform.python_version()
    rows = [(each.name, "found" if each.ok else "missing", each.detail) for each in findings]
    return Output(
        {"version": version, "python": python, "findings": [asdict(each) for each in findings]},
        [
            f"Diastole {version} on Python {python}",
            "",
            table(("part", "state", "detail"), rows, text=3),
        ],
    )
