"""Starting and opening runs from Python."""

from pathlib import Path

import torch

from nerfw_ns.engine.config import NerfwTrainerConfig, read_config
from nerfw_ns.engine.pipeline import NerfwPipeline
from nerfw_ns.errors import exit_on_input_error
from nerfw_ns.storage import load_file


def train(config: NerfwTrainerConfig) -> Path:
    """What `ns-train` does, in one process. Returns the path of the run's config.yml."""
    from nerfstudio.scripts.train import train_loop

    config.set_timestamp()
    config.save_config()
    train_loop(local_rank=0, world_size=1, config=config)
    return config.get_base_dir() / "config.yml"


def open_run(config_path: Path) -> NerfwPipeline:
    """A finished run, ready to render. The host's `eval_setup` would run whatever its files say."""
    config_path = config_path / "config.yml" if config_path.is_dir() else config_path
    config = read_config(config_path)
    with exit_on_input_error():  # As the pipeline does. The API turns that back into the error.
        config.open_at(config_path.resolve().parent)
    pipeline = config.pipeline.setup(device="cuda" if torch.cuda.is_available() else "cpu", test_mode="test")
    state = load_file(pipeline.config.datamanager.opened_checkpoint)
    pipeline.eval().load_pipeline(state["pipeline"], state["step"])
    return pipeline
