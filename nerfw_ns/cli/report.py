"""`nerfw report`"""

from dataclasses import dataclass
from pathlib import Path

from nerfw_ns.errors import InputError


@dataclass
class Report:
    """Write one self-contained HTML page with a run's scores, loss curves, separated photos and looks."""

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

        from nerfw_ns.engine.runs import open_run
        from nerfw_ns.outputs.report import write_report

        path = self.output_path
        if path.is_dir() or not path.suffix:
            path /= "report.html"
        write_report(open_run(self.load_config), path, self.num_photos, self.num_looks)
        print(f"Wrote {path}.")
