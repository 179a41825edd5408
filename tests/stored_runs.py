from tiny_runs import SCENE, contents  # noqa: F401
from tiny_runs import tiny_run as stored_run  # noqa: F401
