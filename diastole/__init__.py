"""Find the accelerator to build for your workloads, and prove it on RTL.

The names in `__all__` are the public interface. Each is imported on first use, which keeps
`diastole --help` and the start of a worker process quick.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_HOMES = {
    "api.compiling": ("compile", "inspect", "save_compiled", "workloads"),
    "api.completion": ("complete",),
    "api.handoff": ("doctor", "export", "generate"),
    "api.synthesis": ("calibrate", "synth"),
    "api.machines": ("load_hardware", "save_hardware"),
    "api.results": ("Result", "load_result"),
    "api.simulation": ("Simulation", "simulate"),
    "api.studies": ("explore", "init", "report", "sweep"),
    "compiler.importers.load": ("load_workload",),
    "compiler.options": ("Options",),
    "compiler.pipeline": ("Compiled",),
    "dsa.errors": ("MismatchError", "UserError"),
    "dsa.hardware": ("Hardware",),
    "loop.study": ("Limits", "Study", "StudyWorkload"),
    "loop.study_file": ("load_study",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
__all__ = sorted(_HOME_OF)

if TYPE_CHECKING:
    from diastole.api.compiling import compile as compile
    from diastole.api.compiling import inspect as inspect
    from diastole.api.compiling import save_compiled as save_compiled
    from diastole.api.compiling import workloads as workloads
    from diastole.api.completion import complete as complete
    from diastole.api.handoff import doctor as doctor
    from diastole.api.handoff import export as export
    from diastole.api.handoff import generate as generate
    from diastole.api.machines import load_hardware as load_hardware
    from diastole.api.machines import save_hardware as save_hardware
    from diastole.api.results import Result as Result
    from diastole.api.results import load_result as load_result
    from diastole.api.simulation import Simulation as Simulation
    from diastole.api.simulation import simulate as simulate
    from diastole.api.studies import explore as explore
    from diastole.api.studies import init as init
    from diastole.api.studies import report as report
    from diastole.api.studies import sweep as sweep
    from diastole.api.synthesis import calibrate as calibrate
    from diastole.api.synthesis import synth as synth
    from diastole.compiler.importers.load import load_workload as load_workload
    from diastole.compiler.options import Options as Options
    from diastole.compiler.pipeline import Compiled as Compiled
    from diastole.dsa.errors import MismatchError as MismatchError
    from diastole.dsa.errors import UserError as UserError
    from diastole.dsa.hardware import Hardware as Hardware
    from diastole.loop.study import Limits as Limits
    from diastole.loop.study import Study as Study
    from diastole.loop.study import StudyWorkload as StudyWorkload
    from diastole.loop.study_file import load_study as load_study
else:

    def __getattr__(name):
        if name == "dsl":
            return importlib.import_module(f"{__name__}.dsl")
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOME_OF[name]}"), name)

    def __dir__():
        return [*__all__, "dsl", "__version__"]
