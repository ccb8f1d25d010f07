"""What one line of the table compares."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .inputs import Input


@dataclass(frozen=True)
class Target:
    """What a row must reach. `None` sets no bound."""

    times_faster: float | None = None
    peak_mib: float | None = None
    wall_ms: float | None = None


@dataclass(frozen=True)
class Row:
    """Two commands that do one job. In each, `{}` is the input and `{out}` a path to write to."""

    name: str
    input: Input
    # The arguments of tracemill.
    ours: str
    # A whole command line, unless no other tool can do the job.
    peer: str | None
    target: Target
    # Whether the input comes through a pipe, with `-` for `{}`.
    is_piped: bool = False
    # An example of the library to run in place of tracemill.
    example: str | None = None
    # Builds another program to run in place of tracemill.
    program: Callable[[], Path] | None = None
    # More words to replace, worked out from the program and the input.
    words: Callable[[str, Path], dict[str, str]] | None = None
