"""The `nerfw` command. Subcommands import torch and nerfstudio only when they run, so that help is quick."""

import sys
from collections.abc import Sequence
from typing import Any

import tyro

from nerfw_ns import __version__
from nerfw_ns.cli.check import Check
from nerfw_ns.cli.compare import Compare
from nerfw_ns.cli.demo import Demo
from nerfw_ns.cli.export import Export
from nerfw_ns.cli.fetch import Fetch
from nerfw_ns.cli.gpu import Gpu
from nerfw_ns.cli.looks import Looks
from nerfw_ns.cli.plates import Plates
from nerfw_ns.cli.prepare import Prepare
from nerfw_ns.cli.reframe import Reframe
from nerfw_ns.cli.render import Render
from nerfw_ns.cli.report import Report
from nerfw_ns.errors import exit_on_input_error
from nerfw_ns.host.warnings import silence_deprecations

COMMANDS: dict[str, Any] = {
    "demo": Demo,
    "fetch": Fetch,
    "check": Check,
    "prepare": Prepare,
    "looks": Looks,
    "render": Render,
    "export": Export,
    "plates": Plates,
    "report": Report,
    "compare": Compare,
    "reframe": Reframe,
    "gpu": Gpu,
}


@exit_on_input_error()
def main(arguments: Sequence[str] | None = None) -> None:
    if list(sys.argv[1:] if arguments is None else arguments) == ["--version"]:
        print(f"nerfw-ns {__version__}")
        return
    silence_deprecations()
    description = "NeRF-W tools for what nerfstudio has no command for. `nerfw --version` prints the version."
    command = tyro.extras.subcommand_cli_from_dict(COMMANDS, prog="nerfw", description=description, args=arguments)
    try:
        command.main()
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
