"""Progress bars. They go to standard error, which leaves standard output to a command's result."""

from collections.abc import Collection, Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

_Item = TypeVar("_Item")


def with_progress(items: Collection[_Item], title: str, transient: bool = False) -> Iterable[_Item]:
    """A `transient` bar disappears when it is full."""
    return track(items, title, console=Console(stderr=True), transient=transient)
