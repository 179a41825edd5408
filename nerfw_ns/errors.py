"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Something the user can put right. The message names the file and the cure."""


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """End the command with the message and status 1, without a traceback. Also works as a decorator."""
    try:
        yield
    except InputError as error:
        raise SystemExit(f"nerfw: {error}") from error
