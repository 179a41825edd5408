"""How a command ends early: with the one error that users are meant to see, or by a signal."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class InputError(Exception):
    """Something the user can put right. The message names the file and the cure."""


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """End the command with the message and status 1, without a traceback. Also works as a decorator."""
    try:
        yield
    except InputError as error:
        raise SystemExit(f"nerfw: {error}") from error


@contextmanager
def unwinding() -> Iterator[None]:
    """Within this, SIGTERM and SIGHUP raise `SystemExit`, so that unfinished work is cleared away as after Ctrl-C.

    A signal that the program handles or ignores stays as it is.
    """

    def leave(number: int, frame: Any) -> None:
        raise SystemExit(128 + number)

    ending = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
    on_main = threading.current_thread() is threading.main_thread()
    fatal = [number for number in ending if on_main and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, leave)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
