"""`nerfw compare`"""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from nerfw_ns.errors import InputError
from nerfw_ns.files import check_output, output_file

_SUFFIXES = {".md": "markdown", ".csv": "csv", ".tex": "latex"}


@dataclass
class Compare:
    """Set runs side by side in a table, with the mean and spread of those that differ only in their seed."""

    runs: Annotated[tyro.conf.Positional[tuple[Path, ...]], tyro.conf.arg(metavar="RUN [RUN ...]")]
    """Each a config.yml, or a folder with runs anywhere below it. Those that have no scores yet are scored."""
    format: Literal["markdown", "csv", "latex"] | None = None
    """By default it follows from the suffix of the output path, or is markdown."""
    output_path: Path | None = None
    """Write the table to this .md, .csv or .tex file, and not to standard output."""
    allow_mixed: bool = False
    """Go on if the runs differ in split, size or protocol. They then get rows of their own, which say how."""

    def main(self) -> None:
        form = self.format or (
            "markdown" if self.output_path is None else _SUFFIXES.get(self.output_path.suffix.lower())
        )
        if form is None:
            raise InputError(
                f"Cannot tell the format of {self.output_path}. End it in .md, .csv or .tex, or give --format."
            )
        if self.output_path is not None:
            check_output(self.output_path)

        from nerfw_ns.comparison.results import find_runs, read_result
        from nerfw_ns.comparison.table import render_table

        with redirect_stdout(sys.stderr):  # Standard output is for the table alone.
            results = [read_result(run) for run in find_runs(self.runs)]
            table = render_table(results, form, self.allow_mixed)
        if self.output_path is None:
            print(table)
            return
        with output_file(self.output_path) as draft:
            draft.write_text(table + "\n", "utf8")
        print(f"Wrote {self.output_path}")
