"""`nerfw report`"""

import os
from dataclasses import dataclass
from pathlib import Path

import nerfw_ns
from nerfw_ns.errors import InputError
from nerfw_ns.files import check_output


@dataclass
class Report:
    """Write one self-contained HTML page that says whether a run is good, and what to do if it is not."""

    load_config: Path
    """The run's config.yml."""
    output_path: Path
    """The page to write, such as report.html. A folder gets a report.html."""
    num_photos: int = 6
    """How many training photos to show taken apart."""
    num_looks: int = 12
    """How many looks to show."""

    def main(self) -> None:
        if min(self.num_photos, self.num_looks) < 0:
            raise InputError("--num-photos and --num-looks cannot be negative. Give 0 to leave that part out.")

        path = self.output_path
        if os.path.isdir(path) or not path.suffix:
            path /= "report.html"
        check_output(path)
        nerfw_ns.open_run(self.load_config).write_report(path, self.num_photos, self.num_looks)
        print(f"Wrote {path}.")
