"""Running one of our modules in a process of its own."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nerfw_ns.errors import unwinding


@contextmanager
def worker(module: str, *arguments: str) -> Iterator["subprocess.Popen[bytes]"]:
    """With pipes for its input and its output, in UTF-8. It is stopped if the block is left early."""
    line, environment = [sys.executable, "-m", module, *arguments], os.environ | {"PYTHONIOENCODING": "utf-8"}
    home = Path(__file__).parents[2]  # Python imports from its working folder, and the user's may hold anybody's files.
    pipe = subprocess.PIPE
    with unwinding(), subprocess.Popen(line, stdin=pipe, stdout=pipe, env=environment, cwd=home) as child:
        try:
            yield child
        except BaseException:
            child.terminate()
            raise
