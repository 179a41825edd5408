"""Runs as earlier releases stored them. Never regenerate one: add a folder for each new format version."""

import shutil

import pytest
import torch
from stored_runs import STORED, misses, stored_run
from training import ns_train

from nerfw_ns.engine.runs import open_run
from nerfw_ns.rendering.looks import LookBook
from nerfw_ns.storage import FORMAT_VERSION

RUNS = sorted(path.parent.relative_to(STORED).as_posix() for path in STORED.glob("*/*/config.yml"))


def test_every_earlier_format_has_a_stored_run():
    assert {f"format-{version}/nerfw" for version in range(1, FORMAT_VERSION)} <= set(RUNS)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_opens_and_renders_as_it_did(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    pipeline = open_run(run / "config.yml")
    assert misses(pipeline, run / "expected.png").max() < 2
    assert torch.equal(LookBook(pipeline.model, run).find("dusk"), pipeline.model.looks.of(2))


@pytest.mark.parametrize("method", ["nerfw", "nerfw-big", "nerfw-paper"])
def test_a_stored_run_resumes_as_its_release_resumed_it(method, tmp_path):
    run = stored_run(tmp_path, method)
    place = ("--output-dir", tmp_path / "outputs", "--timestamp", "resumed", "--machine.device-type", "cpu")
    ns_train(method, "--load-dir", run, "--max-num-iterations", 130, *place)
    resumed = open_run(run.with_name("resumed"))
    assert misses(resumed, run / "resumed.png").mean() < 0.4 < misses(resumed, run / "expected.png").mean()
    assert LookBook(resumed.model, resumed.run).saved_names() == ["dusk"]
