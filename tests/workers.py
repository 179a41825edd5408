"""Long-lived helper processes. Triton reads TRITON_INTERPRET once, on import, so pytest's own cannot serve."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache


@cache
def worker(name):
    """`worker(name).submit(function, ...)`. All but "compiler" run Triton's interpreter."""
    environment = {"TRITON_INTERPRET": str(int(name != "compiler")), "OMP_NUM_THREADS": "1"}
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_environment, (environment,))


def interpreted(function, *arguments):
    """The result of a module-level function, run under the interpreter. Its failures are raised here."""
    return worker("first").submit(function, *arguments).result(timeout=600)


def _set_environment(environment):
    os.environ.update(environment)
