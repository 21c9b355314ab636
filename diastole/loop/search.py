"""A study from its question to its result: `explore` and `sweep`."""

import os
from dataclasses import replace

from diastole.dsa.errors import UserError
from diastole.loop import versions
from diastole.loop.ledger import hire
from diastole.loop.outputs import StudyFolder
from diastole.loop.pool import Pool
from diastole.loop.problem import Problem, load_problem, pricing_arguments
from diastole.loop.records import Setup
from diastole.loop.result import Result
from diastole.loop.run import OnProgress, Reporter, Run
from diastole.loop.store import Store
from diastole.loop.strategies.base import Strategy
from diastole.loop.study import DEFAULT_VERIFY, MAX_EFFORT, Study, check_whole

MAX_SWEEP = 200_000
STEPS_PER_BUDGET = 10
DEFAULT_MAX_STEPS = 400
"""By default, a search may take `STEPS_PER_BUDGET` times its budget in steps, up to this."""


def explore(
    study: Study,
    out: str | os.PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: OnProgress | None = None,
) -> Result:
    """Search for the front within `study.budget` designs, resuming any study in `out`.

    Without `out`, nothing is written. `jobs` defaults to every core, or with a Dask `scheduler` to
    every thread of its workers. A result without a recommendation is returned too:
    `Result.check` raises its reason.
    """
    return _run("explore", study, out, jobs, scheduler, progress)


def sweep(
    study: Study,
    out: str | os.PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: OnProgress | None = None,
) -> Result:
    """Evaluate every legal combination of `study.vary`. Otherwise like `explore`."""
    if not study.vary:
        raise UserError("A sweep needs knobs to vary, such as --vary rows=8,16,32.")
    if (size := study.space().size) > MAX_SWEEP:
        raise UserError(
            f"The sweep has {size:,} combinations, over the limit of {MAX_SWEEP:,}. "
            "Vary fewer values, or let `explore` search them."
        )
    return _run("sweep", study, out, jobs, scheduler, progress)


def _run(
    command: str,
    study: Study,
    out: str | os.PathLike[str] | None,
    jobs: int | None,
    scheduler: str | None,
    progress: OnProgress | None,
) -> Result:
    if jobs is not None:
        jobs = check_whole("jobs", jobs, 1)
    folder = None if out is None else StudyFolder(out)
    if folder:
        folder.check()
    reporter = Reporter(progress)
    reporter.advance("load", 0, 1)
    problem = load_problem(study)
    space = replace(study, hardware=problem.hardware).space(problem.left_out)
    pool = Pool(space, problem.gate, study.seed, exhaustive=command == "sweep")
    setup = make_setup(command, study, problem, pool)
    strategy = _strategy(setup, study, pool)
    with Store.in_memory() if out is None else Store.writing(out) as store:
        with hire(problem.evaluators, jobs, scheduler, reporter.say) as workers:
            run = Run(setup, pool, store, workers, reporter)
            run.search(strategy)
            run.step()
            run.settle()
            refusal = run.verify()
        result = run.finish()
        if folder:
            folder.write(result)
    if refusal and study.verify is not None:
        raise refusal
    return result


def make_setup(command: str, study: Study, problem: Problem, pool: Pool) -> Setup:
    """The study with every default settled."""
    searching = command == "explore"
    front_effort = min(study.effort + 1, MAX_EFFORT) if searching else study.effort
    max_steps = min(STEPS_PER_BUDGET * study.budget, DEFAULT_MAX_STEPS) if searching else 0
    return Setup(
        command=command,
        workloads=problem.workloads,
        vary={name: list(values) for name, values in pool.space.vary.items()},
        objectives=tuple(study.objectives),
        limits=study.limits,
        technology=problem.gate.technology.name,
        device=problem.gate.device.name if problem.gate.device else None,
        strategy=study.strategy if searching else "exhaustive",
        budget=study.budget if searching else len(pool.places),
        seed=study.seed,
        effort=study.effort,
        front_effort=front_effort if study.front_effort is None else study.front_effort,
        engine=study.engine,
        verify=DEFAULT_VERIFY if study.verify is None else study.verify,
        rtl_version=versions.rtl_version(),
        skipped=pool.skipped,
        examined=pool.examined,
        space_size=pool.space.size,
        notes=problem.notes,
        arguments=pricing_arguments(study),
        system=problem.gate.system.name if problem.gate.system else None,
        max_steps=max_steps if study.max_steps is None else study.max_steps,
    )


def _strategy(setup: Setup, study: Study, pool: Pool) -> Strategy | None:
    if setup.command == "sweep":
        return None
    from diastole.loop.strategies import choose  # scikit-learn takes a second to import.

    earlier = [lesson for folder in study.warm_start for lesson in choose.read_lessons(folder)]
    return choose.make_strategy(setup, pool, earlier)
