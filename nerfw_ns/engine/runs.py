"""Starting and opening runs from Python."""

from pathlib import Path
from typing import cast

from nerfw_ns.engine.config import NerfwTrainerConfig, read_config
from nerfw_ns.engine.pipeline import NerfwPipeline


def train(config: NerfwTrainerConfig) -> Path:
    """What `ns-train` does, in one process. Returns the path of the run's config.yml."""
    from nerfstudio.scripts.train import train_loop

    config.set_timestamp()
    config.save_config()
    train_loop(local_rank=0, world_size=1, config=config)
    return config.get_base_dir() / "config.yml"


def open_run(config_path: Path) -> NerfwPipeline:
    """A finished run, ready to render. `config.yml` can run code: open only those of people you trust."""
    from nerfstudio.utils.eval_utils import eval_setup

    config_path = config_path / "config.yml" if config_path.is_dir() else config_path
    read_config(config_path)
    return cast(NerfwPipeline, eval_setup(config_path)[1])
