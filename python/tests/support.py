"""These tests run against an installed wheel: see the step `tables` of .ci/run."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
import warnings
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/noisy-neighbour.perf.data.zst"
KALLSYMS = ROOT / "examples/noisy-neighbour.kallsyms"
ROW_LOCK = ROOT / "examples/row-lock.perf.data.zst"
SCENARIOS = ROOT / "tests/scenarios"
# Other people's traces, if they are at hand.
CORPUS = Path(os.environ["CORPUS"]) if os.environ.get("CORPUS") else None
PROGRAM = Path(sys.executable).with_name("tracemill")
TIMEOUT_S = 400

SCRATCH = tempfile.TemporaryDirectory()


def run(*command: object, statuses: tuple[int, ...] = (0,), **options: Any) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, check=False, capture_output=True, text=True, timeout=TIMEOUT_S, **options
    )
    assert done.returncode in statuses, f"{words}: {done.returncode}: {done.stderr[-3000:]}"
    return done.stdout


def report(*arguments: object) -> Any:
    """What the program says with --json. It may have found damage."""
    return json.loads(run(PROGRAM, *arguments, "--json", statuses=(0, 3)))


def recording() -> Path:
    """A fresh recording of a JVM, with some pauses."""
    path = Path(SCRATCH.name) / "jvm.jfr"
    if not path.exists():
        churn = path.with_name("Churn.java")
        main = "public static void main(String[] a) { for (int i = 0; i < 3; i++) System.gc(); }"
        churn.write_text(f"class Churn {{ {main} }}")
        run("java", f"-XX:StartFlightRecording=filename={path}", churn)
    return path


class Case(unittest.TestCase):
    """Each test has a scratch folder, and warnings are quiet unless it looks for them."""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("ignore")
