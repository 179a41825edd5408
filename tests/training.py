"""Short training runs for tests."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from nerfw_ns.engine.runs import train
from nerfw_ns.presets import nerfw_config

TINY = {"log2_entries": 12, "proposal_resolution": 24, "proposal_bins": 32, "num_samples": 8}


def config_for(scene, output, steps, rays=1024, preset=nerfw_config, **model):
    config = preset(cuda=False)
    config.pipeline.datamanager.data, config.pipeline.datamanager.train_num_rays_per_batch = scene, rays
    config.output_dir, config.timestamp, config.max_num_iterations, config.vis = output, "run", steps, "tensorboard"
    config.logging.local_writer.enable = False
    for name, value in model.items():
        assert hasattr(config.pipeline.model, name)
        setattr(config.pipeline.model, name, value)
    return config


def train_on(scene, output, steps, **options):
    """Returns the path of config.yml."""
    return train(config_for(scene, output, steps, **options))


def ns_train(*arguments):
    """`ns-train` with a real command line, in this process, which spares its ten seconds of imports."""
    from nerfstudio.scripts.train import entrypoint

    with patch.object(sys, "argv", ["ns-train", *map(str, arguments)]):
        entrypoint()


def command(name, *arguments, check=True, **options):
    """Run an installed command as a user would."""
    line = [str(Path(sys.executable).parent / name), *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=600, **options)
    assert not check or result.returncode == 0, f"{line}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result
