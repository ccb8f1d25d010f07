"""Parquet beside `perf script`, and the Python package beside Babeltrace's bindings."""

import shlex

from .. import build, inputs
from ..inputs import Input
from ..row import Row, Target

PARQUET = "convert --format parquet {} -o {out}"
PERF = "perf script --force --input {}"
LEAN = Target(peak_mib=256)
MILLION = Input(
    "ust-million",
    lambda folder: build.call(build.ROOT / "tools/make-ust-trace", 1_000_000, folder / "trace"),
    "trace",
)


def python(job: str, times_faster: int) -> Row:
    ours, peer = (str(build.ROOT / f"bench/python/{side}.py") for side in ("ours", "peer"))
    return Row(
        f"python {job}, LTTng-UST",
        MILLION,
        shlex.join([ours, job, "{}"]),
        shlex.join([str(build.PYTHON), peer, job, "{}"]),
        Target(times_faster=times_faster),
        program=build.python,
    )


ROWS = [
    Row("parquet, recorded", inputs.RECORDED, PARQUET, PERF, Target(times_faster=10, peak_mib=256)),
    Row("parquet, 10x long", inputs.LONG, PARQUET, None, LEAN),
    Row("parquet, 256 CPUs", inputs.WIDE, PARQUET, None, Target()),
    python("pandas", 50),
    python("polars", 50),
    python("iterate", 10),
]
