"""What is measured, and for how long."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

Result = dict[str, Any]

LANDMARK = "brandenburg"
CAPTURES = ("bonsai", "can", "courthouse", "drone", "office", "south-building")
PUBLISHED = {"lego": "NeRF 32.54, Instant-NGP 36.39, TensoRF 36.46", "fern": "TensoRF 25.27"}
"""The static benchmarks, and the PSNR that papers give for them."""
CURVES = {"lego": (60,), LANDMARK: (2,)}
"""Other budgets, in minutes, for which these scenes are trained too."""
PASTED = ("courthouse", "south-building")
EXPORTED = {
    f"{LANDMARK}-normal": (LANDMARK, "normal", True),
    "bonsai-normal": ("bonsai", "normal", True),
    "drone-normal": ("drone", "normal", True),
    f"{LANDMARK}-high": (LANDMARK, "high", True),
    "bonsai-alone": ("bonsai", "normal", False),
}
"""The scene, the quality, and whether the photos are at hand."""

ABLATED = ("bonsai", "south-building")
ABLATIONS: dict[str, tuple[str, dict[str, object], tuple[str, ...]]] = {
    "all": ("all parts", {}, ABLATED),
    "background": ("no background", {"pipeline.model.parts.background": "off"}, ABLATED),
    "clouds": ("no clouds", {"pipeline.model.cloud-resolution": 0}, ("south-building",)),
    "response": ("no camera response", {"pipeline.model.parts.response": "off"}, ABLATED),
    "occluders": ("no occluders", {"pipeline.model.parts.occluders": "off"}, ABLATED),
    "guide": ("no guide", {"pipeline.model.loss.guide": 0}, ABLATED),
    "recognition": ("no recognition", {"pipeline.model.parts.recognition": "off"}, ABLATED),
    "strays": ("no strays", {"pipeline.model.stray-share": 0}, ABLATED),
    "antialias": ("no fading of levels", {"pipeline.model.antialias": False}, ABLATED),
    "splits": ("28 points on every ray", {"pipeline.model.max-split": 1, "pipeline.model.num-samples": 28}, ABLATED),
    "poses": ("poses refined", {"pipeline.model.parts.poses": "nerfw_ns.fields.poses:RigidPoses"}, ABLATED),
}
"""Each row's title, its settings and its scenes."""


@dataclass(frozen=True)
class Budget:
    minutes: float = 10
    landmark_minutes: float = 10
    capture_minutes: float = 2
    curve_share: float = 1
    """Of the minutes in `CURVES`."""
    official_steps: int | None = None
    """None leaves the method's own."""
    ablation_steps: int = 600
    ablations_at_once: int = 2
    """Each has one thread. They run by steps, so sharing the machine changes no score."""
    warm_up_steps: int = 110
    """Before steps are timed. The first hundred all train the proposal grid, and are slower for it."""
    rounds: int = 70
    """Of one block of steps in each way of running the fused functions."""
    compiles: bool = True
    """Whether `torch.compile` is one of those ways."""
    stock_steps: int = 3
    most_new_photos: int | None = None
    """Of each place. None takes all."""
    export_quality: str | None = None
    """In place of each case's own."""
    plates: int = 10
    """The most photos of a scene that are cleaned."""
    people: int = 16
    """So many are cut out to be pasted."""
    large_pixels: int = 12_000_000


SMOKE = Budget(
    minutes=0.05,
    capture_minutes=0.05,
    curve_share=0.002,
    landmark_minutes=0.5,
    official_steps=8,
    ablation_steps=8,
    ablations_at_once=1,
    warm_up_steps=4,
    rounds=3,
    compiles=False,
    stock_steps=1,
    most_new_photos=2,
    export_quality="draft",
    plates=1,
    people=1,
    large_pixels=200_000,
)


@dataclass(frozen=True)
class Case:
    name: str
    function: str
    """As `module:name`, which only a worker imports. It takes the case's folder and the `arguments`."""
    arguments: tuple[Any, ...]
    one_thread: bool = False
    """It may share the machine, and its process, with others of its kind."""


def cpu_cases(data: Path, output: Path, budget: Budget) -> list[Case]:
    scenes = {name: data / "full-size" / name for name in PUBLISHED} | {
        name: data / "captures" / name for name in CAPTURES
    }
    cases = [
        Case(f"scores-{name}", "scores:timed", (scene, budget.capture_minutes if name in CAPTURES else budget.minutes))
        for name, scene in scenes.items()
    ]
    landmark, trained = data / "full-size" / LANDMARK, output / f"scores-{LANDMARK}"
    scenes[LANDMARK] = landmark
    cases += [
        Case(trained.name, "scores:landmark", (landmark, budget.landmark_minutes)),
        Case("locating", "locating:measure", (trained, landmark, data / "sacre-coeur-photos", budget.most_new_photos)),
        Case("speed", "speed:measure", (landmark, budget)),
    ]
    for name, (scene, quality, photos) in EXPORTED.items():
        arguments = (output / f"scores-{scene}", budget.export_quality or quality, photos)
        cases.append(Case(f"exports-{name}", "exports:measure", arguments))
    cases += [Case(f"posing-{name}", "posing:measure", (scenes[name],)) for name in CAPTURES]
    cases.append(Case("above", "above:draw", (trained,)))
    for name in CAPTURES:
        cases.append(Case(f"mattes-{name}", "plates:taken", (output / f"scores-{name}", budget.plates)))
    cases.append(Case("plates-crowds", "plates:crowds", (trained, landmark / "people", budget.plates)))
    cases.append(Case("plates-large", "plates:large", (trained, landmark / "people", budget.large_pixels)))
    for name in PASTED:
        cases.append(Case(f"pasted-{name}", "pasted:measure", (scenes[name], landmark, budget)))
    for name, budgets in CURVES.items():
        for minutes in budgets:
            cases.append(Case(f"curve-{name}-{minutes}", "scores:timed", (scenes[name], minutes * budget.curve_share)))
    for row, (_, settings, ablated) in ABLATIONS.items():
        for scene in ablated:
            arguments = (scenes[scene], settings, budget.ablation_steps)
            cases.append(Case(f"parts-{row}-{scene}", "scores:ablated", arguments, one_thread=True))
    return cases


def official_cases(folder: Path, budget: Budget) -> list[Case]:
    scenes = sorted(path for path in folder.glob("*") if path.is_dir())
    return [Case(f"official-{scene.name}", "scores:official", (scene, budget.official_steps)) for scene in scenes]
