"""Measure what docs/benchmarks.md reports, and rewrite its tables. Run it on an idle machine.

This process imports no torch. Each case runs in a worker, whose threads, device and memory are then its own.
"""

import importlib
import json
import os
import platform
import shutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import tables
import tyro
from cases import SMOKE, Budget, Case, Result, cpu_cases, official_cases

ROOT = Path(__file__).resolve().parents[1]
PAGE, RESULTS = ROOT / "docs" / "benchmarks.md", ROOT / "benchmarks" / "results.json"


@dataclass
class Options:
    only: tuple[str, ...] = ("",)
    """Run the cases whose names start so. Others keep their results. With no name, only the page is rewritten."""
    data: Path = ROOT.parent / "shared" / "data"
    """The folder that holds full-size/, captures/ and sacre-coeur-photos/."""
    official: Path | None = None
    """In place of the other cases, train and score each Phototourism scene in this folder. It is meant for a GPU."""
    output: Path = ROOT / "outputs" / "benchmarks"
    """Where each case leaves its run and its log."""
    smoke: bool = False
    """Shrink every budget, to see that the cases work. The page and the results go to smoke/ in the output folder."""


def main(options: Options) -> int:
    """The exit status: 1 if a case failed."""
    budget, output, page, stored = Budget(), options.output.resolve(), PAGE, RESULTS
    if options.smoke:
        budget, output = SMOKE, output / "smoke"
        output.mkdir(parents=True, exist_ok=True)
        page, stored = Path(shutil.copy(PAGE, output)), output / RESULTS.name
    if options.official is None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        cases = cpu_cases(options.data.resolve(), output, budget)
    elif not (cases := official_cases(options.official.resolve(), budget)):
        sys.exit(f"{options.official} holds no scene. Give the folder above those that `nerfw fetch` made.")
    for start in options.only:
        if not any(case.name.startswith(start) for case in cases):
            sys.exit(f"No case starts with {start!r}. Choose from {', '.join(case.name for case in cases)}.")

    results, status = json.loads(stored.read_text()) if stored.exists() else {}, 0
    for case, outcome in run_all([case for case in cases if case.name.startswith(options.only)], output, budget):
        if (error := outcome.exception()) is not None:
            print(f"{case.name} FAILED: {error!r}. See {output / case.name / 'log.txt'}", flush=True)
            status = 1
            continue
        results[case.name] = outcome.result()
        stored.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
        tables.rewrite(page, results)
        print(case.name, {key: value for key, value in results[case.name].items() if key != "machine"}, flush=True)
    tables.rewrite(page, results)
    return status


def run_all(cases: list[Case], output: Path, budget: Budget) -> Iterator[tuple[Case, Future[Result]]]:
    """Each case as it ends. Those on one thread share their workers, because importing nerfstudio is slow."""
    for case in cases:
        if not case.one_thread:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                outcome = pool.submit(run_case, case, output / case.name)
            yield case, outcome
    pool = ProcessPoolExecutor(budget.ablations_at_once, get_context("spawn"), keep_to_one_thread)
    try:
        started = {pool.submit(run_case, case, output / case.name): case for case in cases if case.one_thread}
        yield from ((started[outcome], outcome) for outcome in as_completed(started))
    finally:
        pool.shutdown(cancel_futures=True)


def keep_to_one_thread() -> None:
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", NUMBA_NUM_THREADS="1")


def run_case(case: Case, folder: Path) -> Result:
    """In a worker. All that it prints goes to the case's log."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("w") as log:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(log.fileno(), stream.fileno())
    started, (module, function) = time.perf_counter(), case.function.split(":")
    try:
        result = getattr(importlib.import_module(module), function)(folder, *case.arguments)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        raise
    result |= {"case_seconds": time.perf_counter() - started, "machine": describe_machine()}
    return {key: round(float(value), 4) if isinstance(value, float) else value for key, value in result.items()}


def describe_machine() -> str:
    import torch

    processor, cores = platform.processor(), os.cpu_count()
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), processor)
        cores = len(os.sched_getaffinity(0))
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{processor}, {cores} cores, {card}, torch {torch.__version__}"


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options, description=__doc__)))
