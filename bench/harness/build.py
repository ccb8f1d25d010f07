"""The repository's own programs, built when first needed."""

import os
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
PYTHON = TARGET / "bench/venv/bin/python"


class Failure(Exception):
    """A command did not do its job."""


def call(*command: str | Path | int) -> None:
    """Runs a command from the repository's root. Its output stays out of the table."""
    words = [str(word) for word in command]
    if subprocess.run(words, cwd=ROOT, stdout=sys.stderr, check=False).returncode != 0:
        raise Failure(f"{shlex.join(words)} failed")


def tracemill() -> Path:
    call("cargo", "build", "--release", "--bin", "tracemill")
    return TARGET / "release/tracemill"


@cache
def example(name: str) -> Path:
    call("cargo", "build", "--release", "--example", name)
    return TARGET / "release/examples" / name


@cache
def generator() -> Path:
    """The testkit's simulator. It is not timed, so the quick build will do."""
    call("cargo", "build", "--example", "generate")
    return TARGET / "debug/examples/generate"


@cache
def python() -> Path:
    """Debian's Python, which has Babeltrace's bindings, with a release of our package too."""
    call("/usr/bin/python3", "-m", "venv", "--system-site-packages", PYTHON.parents[1])
    call(PYTHON, "-m", "pip", "install", "--quiet", ".[pandas,polars]")
    return PYTHON
