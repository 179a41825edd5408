"""Measure everything that docs/benchmarks.md reports, and rewrite its tables. Run it on an idle machine.

python benchmarks/run.py                       every case: about two hours
python benchmarks/run.py --only speed lego     the cases whose names start so
python benchmarks/run.py --only official --official DIR
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import against_release
import exports
import harness
import locating
import plates
import probes
import scale
import tables
import torch
import tyro
import viewing

import nerfw_ns
from nerfw_ns.engine.runs import open_run

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results.json"
Result = dict[str, Any]

NO_LOOK, NO_TRANSIENT = (("--pipeline.model." + name, False) for name in ("use-appearance", "use-transient"))
VARIANTS = {"nerf": NO_LOOK + NO_TRANSIENT, "nerf-a": NO_TRANSIENT, "nerf-u": NO_LOOK}
"""NeRF-W's own minute is in the `speed` cases."""
LEGO = {"clean": (), "colour": ("color",), "occluders": ("occluders",), "both": ("color", "occluders")}
OFFICIAL = ("brandenburg_gate", "sacre_coeur", "trevi_fountain")


@dataclass
class Benchmark:
    data: Path = HERE.parents[1] / "shared" / "data"
    """The folder that holds brandenburg/, captures/ and lego/."""
    output: Path = Path("outputs/benchmarks")
    """Where runs, logs and a picture of each run go."""
    only: tuple[str, ...] = ("",)
    """Run the cases whose names start with one of these. Others keep their stored results."""
    official: Path | None = None
    """A folder with the full brandenburg_gate, sacre_coeur and trevi_fountain scenes, each with its split file."""
    lego_minutes: float = 4.0
    """Training time of each lego case."""

    def cases(self) -> dict[str, Callable[[Path], Result]]:
        cases: dict[str, Callable[[Path], Result]] = {f"speed-round{turn}": self.speed for turn in tables.ROUNDS}
        cases["pace"] = partial(against_release.pace, data=self.data / "brandenburg")
        for (name, downscale), (side, minutes) in product(tables.RACED.items(), tables.RACES):
            data = self.data / ("captures" if name in tables.CAPTURES else "") / name
            race = partial(against_release.score, data=data, downscale=downscale, side=side, minutes=minutes)
            cases[f"sooner-{name}-{side}-{minutes}min"] = race
        cases |= {f"capture-{name}": partial(self.capture, name=name) for name in tables.CAPTURES}
        for (name, (_, flag)), scene in product(tables.ABLATIONS.items(), tables.ABLATED):
            if scene == "courthouse" or name not in tables.OUTDOORS:
                cases[f"ablation-{name}-{scene}"] = partial(self.ablation, name=scene, flag=flag)
        for name, flags in VARIANTS.items():
            cases[f"1min-{name}"] = partial(self.brandenburg, minutes=1, flags=flags)
        for name, flags in {"default": (), "seed1": ("--machine.seed", 1), "nerf-a": NO_TRANSIENT}.items():
            cases[f"10min-{name}"] = partial(self.brandenburg, minutes=10, flags=flags)
        cases["few"] = self.few
        cases |= {f"lego-{name}": partial(self.lego, perturb=perturb) for name, perturb in LEGO.items()}
        cases["plates"] = plates.measure
        cases |= {f"exports-{name}": partial(self.exported, name=name) for name in tables.EXPORTED}
        cases["locating"] = self.new_photos
        for turn, copies in product(tables.ROUNDS, (1, 10)):
            cases[f"scale-round{turn}-x{copies}"] = partial(scale.measure, self.data / "brandenburg", copies=copies)
        if self.official is not None:
            cases |= {f"official-{name}": partial(self.scored, data=self.official / name) for name in OFFICIAL}
        return cases

    def scored(
        self, folder: Path, data: Path, flags: tuple = (), parser: tuple = ("nerfw-data", "--downscale-factor", 1)
    ) -> Result:
        result = harness.train(folder, data, *flags, parser=parser) | harness.evaluate(folder)
        probes.save_sheet(open_run(folder / "nerfw"), folder / "sheet.png")
        return result

    def brandenburg(self, folder: Path, minutes: float, flags: tuple = (), parser: tuple = ()) -> Result:
        parser = ("nerfw-data", "--downscale-factor", 2, *parser)
        return self.scored(folder, self.data / "brandenburg", ("--max-minutes", minutes, *flags), parser)

    def capture(self, folder: Path, name: str) -> Result:
        parser = ("nerfw-data", "--downscale-factor", tables.CAPTURES[name])
        result = self.scored(folder, self.data / "captures" / name, ("--max-minutes", 3), parser)
        return result | probes.faults(open_run(folder / "nerfw"))

    def ablation(self, folder: Path, name: str, flag: tuple) -> Result:
        """By steps and on validation photos, so two may run at once, and settings may be chosen by it."""
        flags = ("--max-num-iterations", 600, *((f"--pipeline.model.{flag[0]}", flag[1]) if flag else ()))
        parser = ("nerfw-data", "--downscale-factor", tables.CAPTURES[name], "--validation-every", 7)
        harness.train(folder, self.data / "captures" / name, *flags, parser=parser)
        pipeline = open_run(folder / "nerfw")
        probes.save_sheet(pipeline, folder / "sheet.png")
        return probes.validation_scores(pipeline)

    def speed(self, folder: Path) -> Result:
        """Ours and stock, one straight after the other."""
        result = self.brandenburg(folder, minutes=1)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        stock = against_release.last_line("stock.py", "phototourism", self.data / "brandenburg", "--device", device)
        config = folder / "nerfw" / "config.yml"
        pipeline = open_run(config)
        return result | {
            "stock_rays_per_second": stock["rays_per_second"],
            "render_rays_per_second": probes.rendering_rate(pipeline, normals=False),
            "normals_rays_per_second": probes.rendering_rate(pipeline, normals=True),
            "look_seconds": viewing.time_look_change(config),
            "flight_seconds": viewing.time_flythrough(config),
        }

    def few(self, folder: Path) -> Result:
        result = self.brandenburg(folder, minutes=5, parser=("--train-every", 6))
        return result | {"floaters": probes.floater_share(open_run(folder / "nerfw"))}

    def lego(self, folder: Path, perturb: tuple[str, ...]) -> Result:
        """Each column is trained by the variant that nerf_pl used for it."""
        flags = (() if "color" in perturb else NO_LOOK) + (() if "occluders" in perturb else NO_TRANSIENT)
        parser = ("nerfw-blender", "--downscale-factor", 2, *(("--perturb", *perturb) if perturb else ()))
        result = self.scored(folder, self.data / "lego", ("--max-minutes", self.lego_minutes, *flags), parser)
        if "occluders" in perturb:
            result["iou"] = probes.matte_iou(open_run(folder / "nerfw"))
        return result | {"minutes": self.lego_minutes}

    def new_photos(self, folder: Path) -> Result:
        data = self.data / "brandenburg"
        harness.train(folder, data, "--max-num-iterations", 2500, parser=("nerfw-data", "--downscale-factor", 2))
        run = nerfw_ns.open_run(folder / "nerfw")
        return locating.measure(run, data / "dense" / "sparse", self.data / "sacre-coeur-photos")

    def exported(self, folder: Path, name: str) -> Result:
        data = self.data / ("captures" if name in tables.CAPTURES else "") / name
        budget = ("--max-num-iterations", 800) if name in tables.CAPTURES else ("--max-minutes", 10)
        harness.train(folder, data, *budget, parser=("nerfw-data", "--downscale-factor", tables.RACED[name]))
        run, threads = nerfw_ns.open_run(folder / "nerfw"), torch.get_num_threads()
        torch.set_num_threads(1)
        result = exports.measure(run, folder)
        torch.set_num_threads(threads)
        return result

    def main(self) -> None:
        cases = self.cases()
        for name in dict.fromkeys(name for start in self.only for name in cases if name.startswith(start)):
            print(f"{name}...", flush=True)
            result = {key: round(value, 4) for key, value in cases[name](self.output / name).items()}
            print(name, result, flush=True)
            results = json.loads(RESULTS.read_text()) | {name: result}  # Another process may have added its own.
            RESULTS.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
        tables.rewrite(HERE.parent / "docs" / "benchmarks.md", json.loads(RESULTS.read_text()))


if __name__ == "__main__":
    tyro.cli(Benchmark).main()
