"""The experiment loop, and the spreading of seeds over stacks and of stacks over threads."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed

import numpy as np

from cfbench.engines.base import Engine
from cfbench.run.experiment import Experiment
from cfbench.run.outcome import DIVERGED, OK, UNFINISHED, Outcome, concatenate
from cfbench.run.recorder import Recorder


@np.errstate(over="ignore", invalid="ignore")  # a seed about to diverge overflows, and is counted
def run_stack(
    experiment: Experiment, engine: Engine, seeds: Sequence[int], tick: Callable[[float], None]
) -> Outcome:
    """Learn the whole stream with one stack. `tick` hears what share is done after each stretch."""
    stack = engine.stack(seeds)
    recorder = Recorder(experiment, stack, seeds)
    status = np.full(len(seeds), OK, dtype="U10")
    tasks = experiment.setting.phase_tasks
    phases = 1 if tasks is None else len(tasks)

    for number, phase in enumerate(experiment.setting.stream(seeds)):
        going = status == OK
        if phase.measured_at_start:
            recorder.measure(phase, going)
        while going.any():
            stretch = phase.next_stretch(recorder.until_due(phase.clock) * going)
            hits, diverged = stack.learn(stretch)
            phase.advance(stretch, hits)

            leaving = going & (phase.ended | phase.exhausted)
            if leaving.any():  # the last update has had no prediction to show it up
                diverged[leaving] |= ~stack.finite(np.flatnonzero(leaving))
            status[going & phase.exhausted] = UNFINISHED
            status[going & diverged] = DIVERGED

            if phase.task_ended.any():
                stack.end_task(np.flatnonzero(going & ~diverged & phase.task_ended))
            recorder.measure(phase, going & ~diverged)
            going &= ~(leaving | diverged)
            tick((number + (phase.clock.max() / phase.length if phase.length else 1 - going.mean())) / phases)
        recorder.end_phase(phase, status)
    return recorder.outcome(status)


def run_seeds(
    experiment: Experiment,
    engine: Engine,
    seeds: Sequence[int],
    on_progress: Callable[[float], None] = lambda done: None,
) -> Outcome:
    """Run an experiment. `on_progress` hears how many seeds' worth of work is done.

    The kernels release the GIL, so each thread takes a stack through the whole loop by itself.
    """
    rounds = math.ceil(len(seeds) / (engine.stack_size * engine.workers))
    stacks = np.array_split(seeds, min(len(seeds), rounds * engine.workers))
    done = [0.0] * len(stacks)
    abandoned = threading.Event()

    def run(number: int) -> Outcome:
        def tick(share: float) -> None:
            if abandoned.is_set():
                raise CancelledError
            done[number] = share * len(stacks[number])
            on_progress(sum(done))

        return run_stack(experiment, engine, stacks[number].tolist(), tick)

    if min(engine.workers, len(stacks)) == 1:
        return concatenate([run(number) for number in range(len(stacks))])
    with ThreadPoolExecutor(engine.workers) as pool:
        try:
            futures = [pool.submit(run, number) for number in range(len(stacks))]
            for future in as_completed(futures):
                future.result()  # raises the first error, whichever stack met it
            return concatenate([future.result() for future in futures])
        finally:
            abandoned.set()  # after Ctrl-C or an error, the other threads stop at their next stretch
            pool.shutdown(cancel_futures=True)
