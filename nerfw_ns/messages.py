"""Lists and counts, as messages word them."""

from collections.abc import Sequence


def some(items: Sequence[str], limit: int = 10) -> str:
    """`a, b and 7 more`."""
    listed = ", ".join(items[:limit])
    return listed if len(items) <= limit else f"{listed} and {len(items) - limit} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
