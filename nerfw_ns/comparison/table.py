"""A table of results, with a row for each set of runs that differ only in their seed."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from statistics import fmean, stdev

from tabulate import tabulate

from nerfw_ns.comparison.results import Result
from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.scoring import TITLES
from nerfw_ns.files import spreadsheet_safe

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$]")
"""What Markdown gives a meaning to within a line."""
_CONDITIONS: dict[str, Callable[[Result], Hashable]] = {
    "split": lambda result: (result.train, frozenset(result.sizes)),
    "size": lambda result: frozenset(result.sizes.items()),
    "protocol": lambda result: result.protocol,
    "LPIPS network": lambda result: result.lpips_net,
}


def render_table(results: Sequence[Result], form: str, allow_mixed: bool) -> str:
    """`form` is markdown, csv or latex. Warnings are printed."""
    groups: dict[tuple[str, str, str, str], list[Result]] = defaultdict(list)
    scenes = _scenes(results)
    for result, scene, marks in zip(results, scenes, _conditions(results, scenes, allow_mixed), strict=True):
        groups[scene, result.method, _differences(result, results), marks].append(result)
    metrics = [metric for metric in TITLES if any(metric in result.scores for result in results)]

    rows = []
    for (scene, method, settings, marks), group in sorted(groups.items()):
        if len({result.seed for result in group}) < len(group):
            print(f"Warning: Runs in the row of {group[0].run} share a seed, so its spread is too small.")
        width, height = sorted(group[0].sizes.values())[len(group[0].sizes) // 2]
        row = {"Scene": scene, "Method": method, "Settings": settings, "Conditions": marks}
        row |= {"Train/test": f"{len(group[0].train)}/{len(group[0].sizes)}", "Size": f"{width}x{height}"}
        row |= {"Runs": str(len(group)), "Steps": f"{fmean(result.steps for result in group):.0f}"}
        row["Minutes"] = f"{fmean(result.minutes for result in group):.1f}"
        for metric in metrics:
            row |= _cells(metric, [result.scores.get(metric) for result in group], form)
        rows.append(row)
    titles = [title for title in rows[0] if title not in ("Settings", "Conditions") or any(row[title] for row in rows)]
    cells = [[" ".join(row[title].splitlines()) for title in titles] for row in rows]
    if form == "csv":
        text = io.StringIO()
        safe = ([spreadsheet_safe(scene), spreadsheet_safe(method), *rest] for scene, method, *rest in cells)
        csv.writer(text, lineterminator="\n").writerows([titles, *safe])
        return text.getvalue().rstrip("\n")
    if form == "latex":
        return tabulate(cells, titles, "latex_booktabs", disable_numparse=True).replace("±", r"$\pm$")
    escaped = [[_MARKUP.sub(r"\\\g<0>", cell) for cell in row] for row in cells]
    return tabulate(escaped, titles, "github", disable_numparse=True)


def _scenes(results: Sequence[Result]) -> list[str]:
    """A name for each result's scene: that of its first run's folder, with a number if another scene has it too."""
    firsts: list[Result] = []
    numbers = []
    for result in results:
        numbers.append(next((at for at, it in enumerate(firsts) if it.content.is_of(result.content)), len(firsts)))
        if numbers[-1] == len(firsts):
            firsts.append(result)
    names = [first.folder for first in firsts]
    for at, first in enumerate(firsts):
        if sum(other.folder == first.folder for other in firsts) > 1:
            free = (f"{first.folder} ({number})" for number in count(1))
            names[at] = next(name for name in free if name not in names)
            print(f"Warning: Scenes with other photos or poses share a name. {names[at]} is that of {first.run}.")
    return [names[number] for number in numbers]


def _cells(metric: str, scores: list[float | None], form: str) -> dict[str, str]:
    """The mean and the sample standard deviation. Both are blank unless every run has the score."""
    (title, decimals), values = TITLES[metric], [score for score in scores if score is not None]
    decimals += 2 * (form == "csv")
    mean = f"{fmean(values):.{decimals}f}" if len(values) == len(scores) else ""
    spread = f"{stdev(values):.{decimals}f}" if mean and len(values) > 1 else ""
    return {title: mean, f"{title} std": spread} if form == "csv" else {title: f"{mean} ± {spread}" if spread else mean}


def _differences(result: Result, results: Sequence[Result]) -> str:
    """Its settings that are not those of most runs of its method. A tie shows both sides."""
    peers = [other.settings for other in results if other.method == result.method]
    return ", ".join(
        f"{flag.removeprefix('--').removeprefix('pipeline.').removeprefix('model.').removeprefix('datamanager.')}={value}"
        for flag, value in result.settings.items()
        if 2 * sum(settings.get(flag) == value for settings in peers) <= len(peers) and len(peers) > 1
    )


def _conditions(results: Sequence[Result], scenes: Sequence[str], allow_mixed: bool) -> list[str]:
    """For each result, a letter for every condition in which the results differ. Raises unless that is allowed."""
    marks: list[list[str]] = [[] for _ in results]
    for name, condition in _CONDITIONS.items():
        kinds: dict[Hashable, dict[Hashable, Result]] = defaultdict(dict)
        scopes = [_scope(name, result, scene) for result, scene in zip(results, scenes, strict=True)]
        for result, scope in zip(results, scopes, strict=True):
            if condition(result) is not None:
                kinds[scope].setdefault(condition(result), result)
        for examples in (list(kind.values()) for kind in kinds.values() if len(kind) > 1):
            detail = "; ".join(f"{_letter(at)}, {_described(name, it)}, in {it.run}" for at, it in enumerate(examples))
            if not allow_mixed:
                raise InputError(
                    f"These runs differ in their {name}, so their scores cannot be compared: {detail}. Leave some "
                    "out, or add --allow-mixed to give them rows of their own."
                )
            print(f"Warning: The runs differ in their {name}: {detail}.")
        for own, result, scope in zip(marks, results, scopes, strict=True):
            if len(kinds[scope]) > 1 and condition(result) is not None:
                own.append(f"{name} {_letter(list(kinds[scope]).index(condition(result)))}")
    return [", ".join(own) for own in marks]


def _scope(name: str, result: Result, scene: str) -> Hashable:
    """Each scene has its own split, and each set of test photos its own sizes. The rest is for the whole table."""
    return {"split": scene, "size": (scene, frozenset(result.sizes))}.get(name)


def _described(name: str, result: Result) -> str:
    first = min(result.sizes)
    return {
        "split": f"{len(result.train)} training and {len(result.sizes)} test photos, as its split.tsv lists",
        "size": f"{first} at {'x'.join(map(str, result.sizes[first]))}",
        "protocol": result.protocol,
    }.get(name, str(result.lpips_net))


def _letter(number: int) -> str:
    return chr(ord("A") + number) if number < 26 else str(number + 1)
