"""`nerfw gpu`"""

from dataclasses import dataclass

from nerfw_ns.cli.gpu_options import GpuOptions
from nerfw_ns.errors import InputError
from nerfw_ns.settings import Range


@dataclass
class Gpu(GpuOptions):
    """Check and time the GPU's kernels, train briefly, and print a block to paste into a bug report."""

    def main(self) -> None:
        Range(1e-3, 1e3).check("--minutes", self.minutes)
        Range(1).check("--downscale-factor", self.downscale_factor)
        if self.data is not None and not self.data.is_dir():
            raise InputError(f"{self.data} is not a folder. Give a scene's folder with --data, or leave the flag out.")
        from nerfw_ns.cli.gpu_stages import report

        if status := report(self):
            raise SystemExit(status)
