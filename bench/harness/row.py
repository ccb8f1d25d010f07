"""What one line of the table compares."""

from dataclasses import dataclass

from .inputs import Input


@dataclass(frozen=True)
class Target:
    """What a row must reach. `None` sets no bound."""

    times_faster: float | None = None
    peak_mib: float | None = None
    wall_ms: float | None = None


@dataclass(frozen=True)
class Row:
    """Two commands that do one job. In each, `{}` stands for the input."""

    name: str
    input: Input
    # The arguments of tracemill.
    ours: str
    # A whole command line, unless no other tool can do the job.
    peer: str | None
    target: Target
    # Whether the input comes through a pipe, with `-` for `{}`.
    is_piped: bool = False
    # An example of the library, which takes the place of tracemill.
    example: str | None = None
