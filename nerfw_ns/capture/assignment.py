"""Applying a split to the photos that a model poses."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nerfw_ns.capture.layouts import Layout
from nerfw_ns.capture.names import NameIndex
from nerfw_ns.capture.splits import NotASplitError, Split, generate_split, read_split
from nerfw_ns.errors import InputError
from nerfw_ns.messages import counted, some

_PARTS = ("train", "test", "val")


def find_split(layout: Layout, split_file: Path | None) -> tuple[Split | None, list[str]]:
    """The scene's split in the model's own names, or None if it has none; and warnings."""
    names = [view.name for view in layout.reconstruction.views]
    if split_file is not None:
        return _resolve(read_split(split_file.expanduser()), names)
    if layout.split is not None:
        return _resolve(layout.split, names)

    found, failures = [], []
    for path in layout.split_files:
        try:
            found.append(_resolve(read_split(path), names))
        except NotASplitError as error:
            if "split" in path.name.lower() or path.suffix.lower() == ".tsv":  # Any other table may be anything.
                failures.append(error)
    if not found:
        if failures:
            raise failures[0]
        return None, []
    (split, warnings), *others = [pair for pair in found if pair[0].train or pair[0].test] or found
    for other, _ in others:
        for part in _PARTS:
            if differing := sorted(set(getattr(split, part)) ^ set(getattr(other, part))):
                raise InputError(
                    f"{split.source} and {other.source} give different splits: only one has {some(differing, 3)} as "
                    f"{part}. Remove one of them, or choose with --split-file."
                )
    return split, warnings + [f"Ignoring a file: {failure}" for failure in failures]


def with_test_photos(split: Split | None, names: Sequence[str], unfit: frozenset[str]) -> tuple[Split, list[str]]:
    """Make a split if there is none, and hold photos out of one that has no test photo."""
    if split is None:
        return generate_split(names, unfit), []
    if split.test or not split.train:
        return split, []
    if split.val:
        return replace(split, test=split.val, val=[]), []
    made = replace(generate_split(split.train, unfit), source=split.source)
    return made, [f"{split.source} has no test photo in this scene, so these are held out: {some(made.test, 12)}."]


def thin(split: Split, train_every: int, validation_every: int) -> Split:
    """Hold every `validation_every`th training photo out, never the first; then keep every `train_every`th."""
    if train_every < 1:
        raise InputError(f"--train-every is {train_every}. It must be 1 or more.")
    if validation_every < 0 or validation_every == 1:
        raise InputError(f"--validation-every is {validation_every}. It must be 2 or more, or 0 for none.")
    held = split.train[validation_every - 1 :: validation_every] if validation_every else []
    if validation_every and split.train and not held:
        raise InputError(
            f"--validation-every {validation_every} holds out none of {len(split.train)} photos. Lower it."
        )
    rest = _without(split.train, held)
    train = rest[::train_every]
    return replace(split, train=train, val=held or _without(rest, train) or split.val)


def _without(names: Sequence[str], unwanted: Sequence[str]) -> list[str]:
    dropped = set(unwanted)
    return [name for name in names if name not in dropped]


def _resolve(split: Split, names: Sequence[str]) -> tuple[Split, list[str]]:
    index = NameIndex(names)
    part_of: dict[str, str] = {}
    lacking: dict[str, list[str]] = {part: [] for part in _PARTS}
    for part in _PARTS:
        for listed in getattr(split, part):
            matches = [names[match] for match in index.find(listed)]
            if listed.startswith("#") and listed[1:2].isspace() and not any("#" in match for match in matches):
                continue  # No photo has such a name, so the row was commented out.
            if len(matches) > 1:
                raise InputError(
                    f"{split.source} lists {listed}, which could be {some(matches)}. Write its whole path."
                )
            if not matches:
                lacking[part].append(listed)
            elif part_of.setdefault(matches[0], part) != part:
                raise InputError(
                    f"{split.source} puts {listed} in both {part_of[matches[0]]} and {part}. Keep it in one of them."
                )
    warnings = [
        f"Skipping {counted(len(absent), part + ' row')} of {split.source} for photos that the model does not pose: "
        f"{some(absent, 3 if part == 'train' else 10)}."
        for part, absent in lacking.items()
        if absent
    ]
    if split.rest is not None:
        part_of |= {name: split.rest for name in names if name not in part_of}
    train, test, val = ([name for name in part_of if part_of[name] == part] for part in _PARTS)
    return Split(train, test, val, source=split.source), warnings
