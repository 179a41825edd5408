"""Kinds of light, their words, and `nerfw looks`. The demo's photos take turns at day, overcast and sunset."""

import numpy as np
import pytest
import torch
from PIL import Image
from run_copies import DAY, DUSK, copy_run, nerfw, rename_photos, warmth
from tiny_runs import tiny_run

import nerfw_ns
from nerfw_ns.rendering.look_groups import _under_the_sky


@pytest.fixture
def config(demo_run, tmp_path):
    return copy_run(demo_run, tmp_path / "run", photos=False)


def test_photos_are_grouped_by_their_weather(config):
    run = nerfw_ns.open_run(config)
    groups, names = run.look_groups(), run.photos("train")
    assert sorted(name for photos in groups.values() for name in photos) == names
    for weather, word in enumerate(("day", "overcast", "sunset")):
        assert names.index(groups[word][0]) % 3 == weather
        assert np.mean([name in groups[word] for name in names[weather::3]]) > 0.65
        assert np.array_equal(run.look(word.title()), run.look(groups[word][0]))


def test_a_word_that_the_scene_lacks_lists_those_it_has_and_names_go_first(config):
    with pytest.raises(nerfw_ns.InputError, match=r"light of 'night'\. Its kinds of light are: day, sunset, overcast"):
        nerfw_ns.open_run(config).look("night")
    rename_photos(config, ["night.png"])
    run = nerfw_ns.open_run(config)
    run.save_look("day", DUSK)
    assert np.array_equal(run.look("night"), run.look("night.png")) and np.array_equal(run.look("day"), run.look(DUSK))


def test_a_look_with_a_black_sky_is_night(config):
    run = nerfw_ns.open_run(config)
    run.pipeline.model.looks.codes.data[7, -7:-4] -= 8  # The camera's gain.
    assert run.look_groups()["night"] == ["train_007.png"]


@pytest.mark.parametrize(
    ("word", "sky", "horizon", "dim", "bright"),
    [
        ("day", (75, -3, -20), (85, -3, -12), (22, 0, 5), (45, 0, 6)),
        ("dusk", (70, -3, -23), (75, -3, -18), (26, 8, 20), (35, -2, -2)),  # Lamps in the recesses.
        ("day", (70, -3, -23), (80, -3, -15), (22, -1, 2), (58, 1, 14)),  # The sun, on what is bright anyway.
        ("sunset", (68, -2, -9), (70, 11, 18), (15, 0, 3), (30, 0, 4)),  # A pink horizon under a grey sky.
        ("sunset", (88, 0, -1), (90, 0, 0), (25, 6, 18), (48, 8, 26)),  # Golden light under a white sky.
        ("overcast", (88, 3, 4), (90, 3, 4), (24, 4, 10), (46, 4, 11)),  # A warm white balance.
    ],
)
def test_the_light_on_the_place_counts_as_well_as_the_sky(word, sky, horizon, dim, bright):
    usual = [(88, -2, -3)] * 100 + [(22, 0, 5)] * 50 + [(45, 0, 6)] * 50
    looks = torch.tensor([usual] * 6 + [[sky] * 90 + [horizon] * 10 + [dim] * 50 + [bright] * 50]).float()
    fits = _under_the_sky(looks[:, :100], looks[:, 100:])
    assert [max(fits, key=lambda name: fits[name][photo]) for photo in (0, 6)] == ["overcast", word]


def test_a_tour_visits_every_weather_even_if_one_has_nearly_all_the_photos(config):
    run = nerfw_ns.open_run(config)
    codes = run.pipeline.model.looks.codes.data
    codes[6:] = codes[4] + 0.02 * torch.randn_like(codes[6:])
    day, sunset, overcast = map(run.photos("train").index, run.varied_looks(3))
    assert day in (0, 1, 3) and sunset in (2, 5) and overcast not in (0, 2, 3, 5)


def test_a_place_without_a_sky_has_words_for_a_room(config):
    run = nerfw_ns.open_run(config)
    run.pipeline.scene.open_sky[:] = False
    groups = run.look_groups()
    assert "day" not in groups and run.photos("train").index(groups["warm"][0]) % 3 == 2


def test_the_sheet_has_a_row_for_each_light_and_survives_a_damaged_look(config, tmp_path, capsys):
    run = nerfw_ns.open_run(config)
    run.save_look("été", DAY).with_name("cut.pt").write_bytes(b"PK")
    sheet = np.asarray(Image.open(nerfw("looks", config, tmp_path / "sheet.png", "--per-group", 2))) / 255
    said = capsys.readouterr().out
    assert "cut.pt" in said and all(f"{word}: " in said for word in run.look_groups())
    _, day, sunset, *_ = rows = np.array_split(sheet, 1 + len(run.look_groups()))
    assert warmth(sunset) > warmth(day) + 0.1 and all((row[8:30] < 0.3).any() for row in rows)  # Each has a heading.
    with pytest.raises(SystemExit, match=r"\.png or \.jpg"):
        nerfw("looks", config, tmp_path / "sheet.txt")


def test_saving_under_a_taken_name_keeps_the_earlier_look(tmp_path):
    run = nerfw_ns.open_run(tiny_run(tmp_path))
    first, second, third = map(run.look, run.photos("train")[:3])
    for look in (first, second, second, third):
        run.save_look("mine", look)
    kept = {name: run.look(name).tolist() for name in run.looks() if name.startswith("mine")}
    assert kept == {"mine": third.tolist(), "mine-1": first.tolist(), "mine-2": second.tolist()}
