"""Messages, and progress bars on standard error. A log file gets a bar's line at its end, and twice a minute."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

Item = TypeVar("Item")
QUIET_SECONDS = 30.0


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the amount done so far."""
    console, ended = Console(stderr=True), threading.Event()
    with Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=console) as progress:
        task = progress.add_task(f"{description:<18}", total=total)

        def keep_talking() -> None:
            while not ended.wait(QUIET_SECONDS):
                console.print(progress.get_renderable())

        if not console.is_terminal:
            threading.Thread(target=keep_talking, daemon=True).start()
        try:
            yield lambda done: progress.update(task, completed=done)
        finally:
            ended.set()


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    with progress_bar(description, len(items)) as report:
        for done, item in enumerate(items, start=1):
            yield item
            report(done)


def say(message: str) -> None:
    """Print one line as it is. File names may hold anything that rich would take for markup."""
    print(message.encode(errors="backslashreplace").decode(), flush=True)
