"""Checking poses against the matches between photos, and mending a model that two like sides have folded over.

Links between photos are taken from the strongest down. One that agrees with the poses joins its photos, unless a much
stronger one between the same groups has disagreed, or is missing where the poses call for it (the mutex watershed, Wolf
et al. 2018). A sound model ends as one group: its false links are weak, and come too late to matter.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pycolmap
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from nerfw_ns.capture.cross_check import meet, pose_gaps
from nerfw_ns.preparation.matching import Pair, graph, read_links, sightings


@dataclass(frozen=True)
class Trust:
    """How far links are believed."""

    miss: float = 0.02
    """A link disagrees if the rays of most of its matches miss each other by this share of the photo's side."""
    doubt: float = 0.5
    """It then counts as if it had this share of its matches."""
    compared: int = 4
    hardly: float = 0.2
    """A photo is held against those of its so many nearest that match fewer than this share of its points."""
    same_side: float = 0.35
    """A point should be found by another camera that is within this share of its distance."""
    fewest_expected: int = 40
    least_shared: float = 0.05
    """Of those, tourists' photos in any light share over 0.1, and photos from two like sides mostly under this."""
    neighbours: int = 3
    """Photos are a sequence if most are most like one that is at most so many names away."""
    next_in_sequence: float = 8
    """A link between one photo of a sequence and the next counts so many times."""
    kin: float = 1 / 3
    """Two photos are close if their link has this share of the matches of either one's best."""
    weak: int = 50
    """Two like sides can give up to so many matches."""
    stronger: float = 1.5
    """A link is clearly stronger than another with so many times its matches."""
    fewest_hosts: float = 0.25
    """Close photos that make up this share of the model are no visitors in it."""
    hops: int = 3
    """A link is safe if so many of the strongest lead from one of its photos to the other."""


_LIMITS = Trust()


class Referee:
    """Says whether a link agrees with a model."""

    def __init__(self, store: pycolmap.Database, model: pycolmap.Reconstruction) -> None:
        self._store, self._model = store, model
        self.photos = set(model.reg_image_ids())
        self.seen = sightings(store)

    def misses(self, pair: Pair, matches: np.ndarray) -> np.ndarray:
        """By how much each match's rays miss each other, as a share of the photo's side."""
        images = [self._model.image(photo) for photo in pair]
        places = [self.seen(photo).places[matches[:, side]] for side, photo in enumerate(pair)]
        cameras = [self._model.camera(image.camera_id) for image in images]
        rays = np.array([camera.cam_ray_from_img(at) for camera, at in zip(cameras, places, strict=True)])
        poses = np.array([image.cam_from_world().inverse().matrix() for image in images])
        return np.nan_to_num(meet(rays, poses).misses, nan=1) / max(map(_field, cameras))

    def agrees(self, pair: Pair) -> bool:
        matches = self._store.read_two_view_geometry(*pair).inlier_matches
        return bool(np.median(self.misses(pair, matches[:: len(matches) // 32 + 1])) < _LIMITS.miss)

    def are_strangers(self, pair: Pair) -> bool:
        """Whether the poses say that two photos show the same from one side, and yet they share next to nothing."""
        images = [self._model.image(photo) for photo in pair]
        seen = [{spot.point3D_id for spot in image.get_observation_points2D()} for image in images]
        expected = min(self._in_view(seen[0], *images), self._in_view(seen[1], *images[::-1]))
        return expected > max(_LIMITS.fewest_expected, min(map(len, seen)) / 2) and (
            len(seen[0] & seen[1]) < _LIMITS.least_shared * expected
        )

    def _in_view(self, ids: set[int], own: pycolmap.Image, other: pycolmap.Image) -> int:
        """How many of one photo's points the other would find too."""
        camera = self._model.camera(other.camera_id)
        points = np.reshape([self._model.point3D(point).xyz for point in ids], (-1, 3))
        places = camera.img_from_cam(other.cam_from_world() * points) / np.array([camera.width, camera.height])
        distances = np.linalg.norm(points - own.projection_center(), axis=1)
        near = np.linalg.norm(own.projection_center() - other.projection_center()) < _LIMITS.same_side * distances
        return np.count_nonzero(near & ((places > 0) & (places < 1)).all(axis=1))


def _suspect_neighbours(model: pycolmap.Reconstruction, links: dict[Pair, int]) -> dict[Pair, float]:
    """Photos of one lens that are posed side by side, but hardly match; with the number of points of the poorer one.

    Photos of different lenses may be years apart.
    """
    by_lens, suspects = defaultdict(list), {}
    for _, image in sorted(model.images.items()):
        by_lens[image.camera_id].append(image)
    for images in by_lens.values():
        poses = np.array([image.cam_from_world().inverse().matrix() for image in images])
        for at, image in enumerate(images):
            for other in (images[near] for near in np.argsort(pose_gaps(poses, at))[1 : _LIMITS.compared + 1]):
                pair, count = (
                    tuple(sorted((image.image_id, other.image_id))),
                    min(image.num_points3D, other.num_points3D),
                )
                if links.get(pair, 0) < _LIMITS.hardly * count:
                    suspects[pair] = count
    return suspects


def strengths(links: dict[Pair, int]) -> dict[Pair, float]:
    """Ids follow the photos' names."""
    best = {photo: pair for pair in sorted(links, key=links.__getitem__) for photo in pair}
    in_sequence = 2 * sum(second - first <= _LIMITS.neighbours for first, second in best.values()) > len(best)
    gain = _LIMITS.next_in_sequence if in_sequence and len(best) > 4 * _LIMITS.neighbours else 1
    return {pair: count * (gain if pair[1] - pair[0] == 1 else 1) for pair, count in links.items()}


def agreeing_groups(store: pycolmap.Database, model: pycolmap.Reconstruction) -> list[set[int]]:
    """The model's photos, in groups within which the poses and the strong links agree. The largest comes first."""
    referee, links = Referee(store, model), read_links(store)
    agrees = lru_cache(None)(referee.agrees)
    turns = [(count, False, pair, referee.are_strangers) for pair, count in _suspect_neighbours(model, links).items()]
    for pair, strength in strengths(links).items():
        if referee.photos.issuperset(pair):
            turns += [
                (strength, True, pair, agrees),
                (strength * _LIMITS.doubt, False, pair, lambda pair: not agrees(pair)),
            ]
    groups, foes = {photo: {photo} for photo in referee.photos}, defaultdict(set)
    for _, joins, (first, second), holds in sorted(turns, key=lambda turn: turn[:3], reverse=True):
        if groups[first] is groups[second] or not holds((first, second)):
            continue
        small, large = sorted((groups[first], groups[second]), key=len)
        if not joins:
            foes[first].add(second)
            foes[second].add(first)
        elif all(foes[photo].isdisjoint(large) for photo in small):
            large |= small
            groups.update(dict.fromkeys(small, large))
    return sorted(
        {min(group): group for group in groups.values()}.values(), key=lambda group: (-len(group), min(group))
    )


def strongest_links(links: dict[Pair, int]) -> list[Pair]:
    """A maximum spanning tree."""
    tree = minimum_spanning_tree(graph({pair: 1 / strength for pair, strength in strengths(links).items()}))
    return [(min(pair), max(pair)) for pair in np.transpose(tree.nonzero()).tolist()]


def unsafe_links(database: Path) -> list[Pair]:
    """Those that cut across the strongest ones. They close the loops, but a false link does too."""
    with pycolmap.Database.open(database) as store:
        links = read_links(store)
    steps = graph(dict.fromkeys(strongest_links(links), 1.0))
    reach = steps = steps + steps.T
    for _ in range(_LIMITS.hops - 1):
        reach = reach + reach @ steps
    near = set(map(tuple, np.transpose(reach.nonzero()).tolist()))
    return [pair for pair in links if pair not in near]


def refuted(database: Path, models: Sequence[pycolmap.Reconstruction], pairs: Iterable[Pair]) -> list[Pair]:
    """Those of the links that a model disagrees with, or that would join two of the models."""
    with pycolmap.Database.open(database) as store:
        referees = [Referee(store, model) for model in models]
        placed = set().union(*(referee.photos for referee in referees))
        return [
            pair
            for pair in pairs
            if placed.issuperset(pair) and not any(it.photos.issuperset(pair) and it.agrees(pair) for it in referees)
        ]


def visitors(database: Path, placed: set[int]) -> set[int]:
    """Placed photos that hang on the model by weak links, but have a clearly stronger one with a photo outside it.

    The model may merely have a side that is like theirs.
    """
    with pycolmap.Database.open(database) as store:
        links = read_links(store)
    best = {photo: count for pair, count in sorted(links.items(), key=lambda link: link[1]) for photo in pair}
    close = {pair: 1.0 for pair, count in links.items() if count >= _LIMITS.kin * max(map(best.__getitem__, pair))}
    families = connected_components(graph(close, max(best) + 1), directed=False)[1]
    inside, outside = np.zeros((2, len(families)))
    for pair, count in links.items():
        for own, other in (pair, pair[::-1]):
            if own in placed and (other not in placed or families[own] != families[other]):
                strongest = inside if other in placed else outside
                strongest[families[own]] = max(strongest[families[own]], count)
    sizes = np.bincount(families[list(placed)], minlength=len(families))
    visiting = (inside < np.minimum(outside / _LIMITS.stronger, _LIMITS.weak)) & (
        sizes < _LIMITS.fewest_hosts * len(placed)
    )
    return {photo for photo in placed if visiting[families[photo]]}


def _field(camera: pycolmap.Camera) -> float:
    """The angle that the photo's side stands for. A panorama is judged like an ordinary photo."""
    return 1 if camera.is_spherical() else max(camera.width, camera.height) / camera.focal_length
