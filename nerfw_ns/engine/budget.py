"""How far a run has got, and whether it must stop. All processes of a run agree on both."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist


class Budget:
    """Steps, or minutes of wall clock. The clock leaves out the first step, which compiles kernels, and pauses."""

    def __init__(self, max_steps: int, max_minutes: float | None, world_size: int) -> None:
        self.max_steps, self.max_minutes = max_steps, max_minutes
        self.seconds = 0.0
        self.aside = 0.0
        """Those of the seconds that went into the parts' work between steps, such as recognising the photos."""
        self.signal = 0
        """The signal that asked for a stop, if any did."""
        self.signals_received = 0
        self._received = 0
        self._before = 1e18
        self._last: float | None = None
        # On the CPU, so that agreeing never waits for a GPU.
        self._group: Any = dist.new_group(backend="gloo") if world_size > 1 else None

    def progress(self, steps_done: int) -> float:
        if self.max_minutes is not None:
            whole = 60 * self.max_minutes  # Schedules are spread over the time that is left for steps.
            return 1.0 if self.seconds >= whole else (self.seconds - self.aside) / (whole - self.aside)
        return min(1.0, steps_done / self.max_steps)

    def expected_steps(self, steps_done: int) -> int:
        if self.max_minutes is None:
            return self.max_steps
        return max(steps_done, round(steps_done / max(self.progress(steps_done), 1e-4)), 1)

    def tick(self, aside: float = 0.0) -> None:
        """Call after every step, in every process, with the seconds that the parts then worked for."""
        now = time.monotonic()
        seconds, received = self.seconds + (0.0 if self._last is None else now - self._last), self._received
        aside, self._last = 0.0 if self._last is None else aside, now
        if self._group is not None:
            # Only rank 0 has the viewer, so only its clock stops for a pause.
            first = dist.get_rank() == 0
            shared = torch.tensor([seconds * first, aside * first, received], dtype=torch.float64)
            dist.all_reduce(shared, dist.ReduceOp.MAX, group=self._group)
            seconds, aside, received = shared[0].item(), shared[1].item(), int(shared[2])
        self._before, self.seconds, self.signal = self.seconds, seconds, received
        self.aside += aside

    def passed(self, minutes: float | None) -> bool:
        """Whether the last tick took the clock past a multiple of so many minutes."""
        return minutes is not None and self.seconds // (60 * minutes) > self._before // (60 * minutes)

    def meet(self) -> None:
        """Wait for all processes. The launcher ends the rest as soon as one exits."""
        if self._group is not None:
            dist.barrier(self._group)

    def wait(self) -> bool:
        """Sleep briefly off the clock. False once a stop is asked for."""
        time.sleep(0.02)
        self._last = None
        return not self._received

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Turn Ctrl-C and SIGTERM into a request to stop after the step."""

        def note(number: int, frame: Any) -> None:
            self._received, self.signals_received = number, self.signals_received + 1

        on_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM) if on_main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
