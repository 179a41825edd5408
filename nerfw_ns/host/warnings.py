"""Deprecation warnings that the host sets off in a newer torch. A user can do nothing about them."""

import warnings


def silence_deprecations() -> None:
    """They go last among the filters, so `-W` and PYTHONWARNINGS still show them."""
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"nerfstudio\.", append=True)
    warnings.filterwarnings("ignore", "`torch.jit.script` is ", FutureWarning, append=True)
