"""Messages, and progress bars on standard error that each leave one line in a log file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

Item = TypeVar("Item")


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the amount done so far."""
    with Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=Console(stderr=True)) as progress:
        task = progress.add_task(f"{description:<18}", total=total)
        yield lambda done: progress.update(task, completed=done)


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    with progress_bar(description, len(items)) as report:
        for done, item in enumerate(items, start=1):
            yield item
            report(done)


def say(message: str) -> None:
    """Print one line as it is. File names may hold anything that rich would take for markup."""
    print(message.encode(errors="backslashreplace").decode(), flush=True)
