"""The `nerfw` command. Subcommands import torch and nerfstudio only when they run, so that help is quick."""

from collections.abc import Sequence
from typing import Any

import tyro

from nerfw_ns.cli.check import Check
from nerfw_ns.cli.demo import Demo
from nerfw_ns.cli.plates import Plates
from nerfw_ns.cli.prepare import Prepare
from nerfw_ns.cli.reframe import Reframe
from nerfw_ns.cli.render import Render
from nerfw_ns.cli.report import Report
from nerfw_ns.errors import exit_on_input_error

COMMANDS: dict[str, Any] = {
    "demo": Demo,
    "check": Check,
    "prepare": Prepare,
    "render": Render,
    "plates": Plates,
    "report": Report,
    "reframe": Reframe,
}


@exit_on_input_error()
def main(arguments: Sequence[str] | None = None) -> None:
    description = "NeRF-W tools for what nerfstudio has no command for."
    tyro.extras.subcommand_cli_from_dict(COMMANDS, prog="nerfw", description=description, args=arguments).main()


if __name__ == "__main__":
    main()
