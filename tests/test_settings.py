"""A bad setting gets one sentence, before any work and with no folder left behind."""

import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_runs import SCENE, tiny_run
from training import command, config_for, ns_train

from nerfw_ns.engine.runs import open_run, train
from nerfw_ns.errors import InputError
from nerfw_ns.presets import nerfw_config, paper_config
from nerfw_ns.settings import OneOf, Range, settings_of

SMALL = {
    nerfw_config: {"levels": 2, "log2_entries": 6, "proposal_resolution": 4, "transient_log2_entries": 6},
    paper_config: {"trunk_layers": 2, "trunk_width": 8, "head_width": 4, "num_coarse_samples": 4},
}


def is_one_sentence(stop):
    return stop.code.startswith("nerfw: ") and "\n" not in stop.code


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *(("--pipeline.datamanager.train-num-rays-per-batch", rays) for rays in (0, -5, 10**8)),
        ("--pipeline.datamanager.sparse-share", 2),
        ("--pipeline.model.features-per-level", 3),
        ("--pipeline.model.levels", 0),
        ("--pipeline.model.proposal-interval", 0),
        ("--optimizers.grids.optimizer.lr", -1),
        ("--pipeline.model.appearance-size", 0),
        ("--pipeline.model.eval-num-rays-per-chunk", 0),
        ("--max-minutes", "nan"),
        ("--logging.steps-per-log", 0),
        ("--relative-model-dir", "../other"),
        ("--experiment-name", "n" * 256),
    ],
)
def test_a_bad_flag_is_named(tmp_path, flag, value, capsys):
    with pytest.raises(SystemExit) as stop:
        ns_train("nerfw", "--data", SCENE, "--output-dir", tmp_path / "outputs", flag, value)
    assert is_one_sentence(stop.value) and (flag in stop.value.code or "255 bytes" in stop.value.code)
    assert not list(tmp_path.iterdir()) and "backend" not in capsys.readouterr().out


def numbers_of(preset):
    """Each number that shapes a step, with the rule beside it."""
    found = {}
    for flag, setting in settings_of(preset(cuda=False)).items():
        if flag.startswith(("--pipeline.model.", "--optimizers.")) and type(setting.value) in (int, float):
            rules = getattr(setting.annotation, "__metadata__", ())
            found[flag] = next((rule for rule in rules if isinstance(rule, Range | OneOf)), None)
    return {flag: rule for flag, rule in found.items() if "collider" not in flag and "coefficients" not in flag}


@pytest.mark.parametrize("preset", SMALL)
def test_every_number_states_its_range(preset):
    assert [flag for flag, rule in numbers_of(preset).items() if rule is None] == []


@st.composite
def drawn_settings(draw):
    preset = draw(st.sampled_from(list(SMALL)))
    rules = numbers_of(preset) | {"--pipeline.datamanager.sparse-share": Range(0.0, 1.0)}
    rules["--pipeline.datamanager.train-num-rays-per-batch"] = Range(1)
    values = {}
    for flag in draw(st.lists(st.sampled_from(sorted(rules)), min_size=1, max_size=4, unique=True)):
        low = getattr(rules[flag], "low", 1)
        wild = [-1.0, 1e30, math.nan, math.inf] if isinstance(low, float) else [-1, 0, 10**9]
        values[flag] = draw(st.sampled_from([low, low, low + 1, low + 2, *wild[: draw(st.integers(0, 4))]]))
    return preset, values


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(drawn_settings())
def test_any_settings_train_or_get_their_sentence(drawn):
    preset, values = drawn
    with tempfile.TemporaryDirectory() as folder:
        config = config_for(SCENE, Path(folder), 2, rays=16, preset=preset, backend="torch", **SMALL[preset])
        for flag, value in values.items():
            setting = settings_of(config)[flag]
            setting.store[setting.name] = value
        try:
            path = train(config)
        except SystemExit as stop:
            assert is_one_sentence(stop) and any(flag in stop.code for flag in values)
            assert not list(Path(folder).iterdir())
        else:
            assert open_run(path).render_photo(0)["rgb"].isfinite().all()


def test_a_config_that_is_cut_anywhere_is_named(tmp_path):
    config = tiny_run(tmp_path) / "config.yml"
    text = config.read_text()
    for length in (0, *range(30, len(text), 499), text.rindex("vis:"), len(text) - 4):
        config.write_text(text[:length])
        with pytest.raises(InputError, match=r"config\.yml is cut short"):
            open_run(config)
    config.write_text(text[:2000])
    with pytest.raises(SystemExit, match=r"config\.yml is cut short"):
        ns_train("nerfw", "--load-config", config)
    result = command("ns-eval", "--load-config", config, check=False, cwd=tmp_path)
    assert "Traceback" not in result.stderr and "config.yml is cut short" in result.stderr.splitlines()[-1]
