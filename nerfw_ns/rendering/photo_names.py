"""Photos by name: finding the one that a user means, and showing a name safely."""

import difflib
from collections.abc import Sequence

from nerfw_ns.capture.names import NameIndex, fold
from nerfw_ns.errors import InputError
from nerfw_ns.messages import some
from nerfw_ns.scene import Scene

SUGGESTIONS = 5


def find_photo(scene: Scene, name: str, kind: str = "photo", others: Sequence[str] = ()) -> int:
    """A photo's number. Letter case, suffix and leading folders may be left out where that leaves no doubt.

    The error speaks of a `kind`, and also suggests from `others`.
    """
    if name in scene.names:
        return scene.names.index(name)
    matches = NameIndex(scene.names).find(name)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"{name!r} could be {some([scene.names[match] for match in matches])}. Give the whole name.")
    known = {fold(other): other for other in (*others, *scene.names)}
    nearest = [known[other] for other in difflib.get_close_matches(fold(name), known, SUGGESTIONS, cutoff=0)]
    raise InputError(f"This run has no {kind} called {name!r}. The nearest names: {', '.join(nearest)}.")


def printable(name: str) -> str:
    """With control characters, and bytes that were no text, spelled out."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)
