"""A capture's photos, posed anew, against the poses that came with them."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import Result
from scipy.spatial.transform import Rotation

from nerfw_ns.capture.layouts import read_layout

FAR_OFF_DEGREES = 5


def measure(folder: Path, scene: Path) -> Result:
    given = read_layout(scene)
    with tempfile.TemporaryDirectory(dir=folder) as out:
        started = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("nerfw"), "prepare", given.images, out], check=True)
        seconds, views = time.perf_counter() - started, read_layout(Path(out)).reconstruction.views
    known = {view.name: view.pose[:, :3] for view in given.reconstruction.views}
    between = Rotation.from_matrix([known[view.name] @ view.pose[:, :3].T for view in views])
    errors = np.degrees(min(((between * one.inv()).magnitude() for one in between), key=np.median))
    return {
        "photos": len(known),
        "placed": len(views),
        "seconds": seconds,
        "degrees": float(np.median(errors)),
        "far_off": int(np.sum(errors > FAR_OFF_DEGREES)),
    }
