"""What the commands print."""

import json
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tyro
from nerfstudio.scripts.eval import ComputePSNR
from tiny_runs import SCENE, tiny_run
from training import ns_train

from nerfw_ns.engine.budget import Budget
from nerfw_ns.engine.console import Progress
from nerfw_ns.engine.runs import open_run
from nerfw_ns.host.help import IDLE_FLAGS, for_help
from nerfw_ns.presets import nerfw_config
from nerfw_ns.settings import settings_of

SMALL = ("--pipeline.model.log2-entries", 6, "--pipeline.datamanager.train-num-rays-per-batch", 32)
QUICK = (*SMALL, "--pipeline.model.backend", "torch", "--vis", "tensorboard", "--timestamp", "run")


def test_a_run_tells_its_scene_its_progress_its_score_and_what_comes_next(tmp_path, capsys):
    output = tmp_path / "my runs"
    idle = ("--log-gradients", True, "--pipeline.datamanager.pixel_sampler.ignore_mask", True)
    steps = ("--max-num-iterations", 5, "--logging.steps-per-log", 2, "--output-dir", output)
    ns_train("nerfw", "--data", SCENE, *QUICK, *steps, *idle, "nerfw-data", "--downscale-factor", 2)
    printed, warned = capsys.readouterr()
    assert "10 photos to train on, 2 to test on" in printed and "`nerfw-data --downscale-factor 1`" in printed
    assert re.search(r"60% +step +3 +0:00:\d\d left +PSNR +\d+\.\d+", printed)
    assert "\x1b[" not in printed and len(printed.splitlines()) < 35
    assert re.findall(r"(\S+) has no effect", warned) == ["--log-gradients", "--pipeline.datamanager.pixel-sampler"]

    run = output / "scene/nerfw/run"
    assert f"Score: PSNR {open_run(run).get_average_eval_image_metrics(4)['psnr']:.2f} dB" in printed
    commands = {Path(words[0]).name: words[1:] for words in map(shlex.split, re.findall(r"^  (\S.*)", printed, re.M))}
    assert commands["ns-viewer"] == commands["ns-eval"] == ["--load-config", str(run / "config.yml")]
    ns_train(*commands["ns-train"], "--output-dir", output, "--logging.local-writer.max-log-size", 0)
    printed = capsys.readouterr().out
    assert "Trained 15 steps" in printed and " left " not in printed


def test_a_log_gets_a_line_for_each_tenth_and_at_least_one_a_minute(capsys):
    budget = Budget(1000, None, 1)
    for seconds_a_step, lines in ((0.01, 11), (10, 1 + 10 * 17)):
        progress = Progress(budget)
        for step in range(1001):
            budget.seconds = step * seconds_a_step
            progress.show(step, [{"psnr": 10}] + [{"psnr": 20}] * 100)
        printed = capsys.readouterr().out.splitlines()
        assert len(printed) == lines and "PSNR 20.00" in printed[-1]
    assert "1:23:20 left" in next(line for line in printed if " 500 " in line)


def test_ns_eval_prints_its_scores(tmp_path, capsys):
    ComputePSNR(tiny_run(tmp_path) / "config.yml", tmp_path / "scores.json").main()
    scores, printed = json.loads((tmp_path / "scores.json").read_text())["results"], capsys.readouterr().out
    assert re.search(rf"Mean of 2 +{scores['psnr']:.2f} +{scores['ssim']:.3f}", printed) and "test_001.png" in printed


def flags_in_help(monkeypatch, capsys, *words):
    monkeypatch.setattr(sys, "argv", ["ns-train", "nerfw", *words])
    config = for_help(nerfw_config(False))
    with pytest.raises(SystemExit):
        tyro.cli(tyro.conf.SuppressFixed[tyro.conf.FlagConversionOff[type(config)]], default=config, args=["--help"])
    return set(re.findall(r"(--[\w.-]+) [A-Z{\[]", re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)))


def test_the_help_is_short_and_the_whole_help_lacks_only_idle_flags(monkeypatch, capsys):
    short, whole = (flags_in_help(monkeypatch, capsys, *words) for words in (["--help"], ["--help", "all"]))
    assert {"--data", "--max-minutes", "--pipeline.model.backend"} < short < whole and len(short) < 35
    assert {"--optimizers.grids.optimizer.lr", "--pipeline.model.loss.depth", "--viewer.jpeg-quality"} < whole
    assert not [flag for flag in whole if flag.startswith(IDLE_FLAGS)]


def test_the_idle_flags_exist():
    flags = {*settings_of(nerfw_config(False)), "--gradient-accumulation-steps"}  # That one is an empty dictionary.
    assert [idle for idle in IDLE_FLAGS if not any(flag.startswith(idle) for flag in flags)] == []


def test_work_between_steps_is_on_the_clock_but_skips_no_schedule(monkeypatch):
    budget, times = Budget(10**6, 1.0, 1), iter([0, 1, 21, 40, 60])
    monkeypatch.setattr("nerfw_ns.engine.budget.time", SimpleNamespace(monotonic=lambda: next(times)))
    progress = [budget.tick(aside) or budget.progress(step) for step, aside in enumerate([5, 0, 20, 0, 0])]
    assert progress == pytest.approx([0, 1 / 60, 1 / 40, 20 / 40, 1])
