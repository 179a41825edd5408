"""What the host logs. It keeps its event writers in a global list, and calls them with no handler."""

import warnings
from pathlib import Path
from typing import Any

from nerfstudio.configs.base_config import LocalWriterConfig  # The host's `writer` cannot be imported before this.
from nerfstudio.utils import writer

from nerfw_ns.settings import settings_of


def write_out_events() -> list[tuple[str, Exception]]:
    """As `writer.write_out_storage`, but a writer that fails is dropped, and returned by name with its error."""
    if not writer.EVENT_STORAGE:
        return []
    events, working, failures = list(writer.EVENT_STORAGE), [], []
    for sink in list(writer.EVENT_WRITERS):
        writer.EVENT_WRITERS[:], writer.EVENT_STORAGE[:] = [sink], events
        try:
            writer.write_out_storage()
            working.append(sink)
        except Exception as error:  # Each writer has its own library's errors.
            failures.append((type(sink).__name__, error))
    writer.EVENT_WRITERS[:], writer.EVENT_STORAGE[:] = working, []
    return failures


def forget_writers() -> None:
    """A second run in one process would otherwise go on writing to the first one's logs."""
    writer.EVENT_WRITERS.clear()
    writer.EVENT_STORAGE.clear()


def log_settings(config: Any) -> None:
    """The host has queued the whole configuration. Logs get passed on, so they get its settings without the paths."""
    values = {flag.removeprefix("--"): setting.value for flag, setting in settings_of(config).items()}
    plain = {flag: value for flag, value in values.items() if not _is_path(value) and not callable(value)}
    for event in writer.EVENT_STORAGE:
        if event["write_type"] == writer.EventType.CONFIG:
            event["event"] = plain


def _is_path(value: Any) -> bool:
    return any(map(_is_path, value)) if isinstance(value, tuple | list) else isinstance(value, Path)


def drop_timing_table(config: LocalWriterConfig) -> bool:
    """Stop the host's table of timings, unless its flags ask for one. Returns whether that leaves the console free."""
    if config != LocalWriterConfig(enable=True):
        return False
    writer.EVENT_WRITERS[:] = [sink for sink in writer.EVENT_WRITERS if not isinstance(sink, writer.LocalWriter)]
    return True


def silence_indexing_warnings() -> None:
    """The host's `generate_rays` would print five of these in every command."""
    warnings.filterwarnings("ignore", "Using a non-tuple sequence", module="nerfstudio")
