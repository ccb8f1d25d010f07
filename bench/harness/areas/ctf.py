"""CTF beside Babeltrace: decoding, printing, converting and seeking."""

import json
import subprocess
from pathlib import Path

from .. import build, inputs
from ..inputs import Input
from ..row import Row, Target


def as_ctf(source: Input) -> Input:
    def make(folder: Path) -> None:
        build.call(build.tracemill(), "convert", source.prepare(), "--output", folder / "trace")

    return Input(f"{source.folder}-ctf", make, "trace")


def record(folder: Path) -> None:
    build.call(build.ROOT / "tools/make-ust-trace", 5_000_000, folder / "trace")


def last_millisecond(tracemill: str, trace: Path) -> dict[str, str]:
    """Its start on the trace's clock, and in seconds from the epoch as Babeltrace wants it."""
    info = json.loads(subprocess.check_output([tracemill, "info", "--json", trace]))
    from_ns = info["last_ns"] - 1_000_000
    seconds, rest = divmod(from_ns + (info["traces"][0]["clock"]["origin_ns"] or 0), 10**9)
    return {"{from}": f"{from_ns}ns", "{begin}": f"{seconds}.{rest:09}"}


def rows(name: str, trace: Input) -> list[Row]:
    twenty = Target(times_faster=20, peak_mib=64)
    return [
        Row(
            f"ctf decode, {name}", trace, "{}", "babeltrace2 {} -o dummy", twenty, example="fields"
        ),
        *(
            Row(
                f"ctf print {form}, {name}",
                trace,
                f"print -f {form} {{}}",
                "babeltrace2 {}",
                twenty,
            )
            for form in ("text", "json", "perf", "babeltrace")
        ),
        Row(
            f"ctf convert, {name}",
            trace,
            "convert {} -o {out}",
            "babeltrace2 {} -o ctf -w {out}",
            Target(times_faster=10, peak_mib=64),
        ),
        Row(
            f"ctf last millisecond, {name}",
            trace,
            "print -f babeltrace {} --from {from}",
            "babeltrace2 {} --begin {begin}",
            Target(wall_ms=20, peak_mib=64),
            words=last_millisecond,
        ),
    ]


ROWS = [
    *rows("LTTng-UST", Input("ust", record, "trace")),
    *rows("kernel", as_ctf(inputs.RECORDED)),
    Row("ctf print, 10x long", as_ctf(inputs.LONG), "print {}", None, Target(peak_mib=64)),
]
