"""`nerfw gpu` on real photos, with stock nerfacto beside it. It needs no network.

python benchmarks/gpu.py DATA
"""

import importlib.util
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import tyro

from nerfw_ns.cli.gpu import Gpu
from nerfw_ns.cli.gpu_stages import STAGE_SECONDS, Row, report


@dataclass
class Options(Gpu):
    data: tyro.conf.Positional[Path] = Path(__file__).resolve().parents[2] / "shared" / "data" / "brandenburg"
    """The scene's folder."""
    minutes: float = 5.0
    """How long to train."""


def main(options: Options) -> int:
    """The exit status: 1 if a stage failed."""
    if not options.data.is_dir():
        sys.exit(f"{options.data} is not a folder. Give the scene's folder as the first argument.")
    return report(options, [("stock nerfacto", time_nerfacto)])


def time_nerfacto(options: Gpu) -> Row:
    line = [sys.executable, str(Path(__file__).with_name("stock.py")), "nerfacto", str(options.data)]
    line += ["--steps", "1" if options.smoke else "100", "--device", "cpu" if options.smoke else "cuda"]
    line += ["--downscale-factor", str(options.downscale_factor)]
    limit = STAGE_SECONDS - 30  # Before this stage is ended, which would leave the child running.
    output = subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True, timeout=limit).stdout
    rate = json.loads(output.splitlines()[-1])["rays_per_second"]
    kernels = "with" if importlib.util.find_spec("tinycudann") else "without"
    return {"rays/s": f"{rate:,.0f}", "note": f"{kernels} tinycudann"}


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options, description=__doc__)))
