"""Runs the rdmux command."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

PREFIX = Path(shutil.which("rdmux")).resolve().parent.parent
LIBRARIES = PREFIX / "lib/rdmux"


def run(*words, cwd=None, **variables):
    return subprocess.run(
        words, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=60
    )


def rdmux(*words, **keywords):
    return run("rdmux", *words, **keywords)


def copy_installation(name):
    """Copies the command and its libraries to a new folder of that name."""
    prefix = Path(tempfile.mkdtemp()) / name
    for part in ("bin", "lib"):
        shutil.copytree(PREFIX / part, prefix / part, symlinks=True)
    return prefix
