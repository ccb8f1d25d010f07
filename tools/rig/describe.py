#!/usr/bin/env python3
"""describe.py DIR: writes DIR/truth.json from what lib.sh's `scenario` left in DIR.

Fails if perf.data lost events or does not cover the same activity as the snapshots.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Thread:
    """A thread's schedstat."""

    comm: str
    cgroup: str
    run_ns: int
    run_delay_ns: int
    timeslices: int

    def since(self, before: "Thread") -> "Thread":
        return Thread(
            self.comm,
            self.cgroup,
            self.run_ns - before.run_ns,
            self.run_delay_ns - before.run_delay_ns,
            self.timeslices - before.timeslices,
        )


@dataclass
class Group:
    """A cgroup's settings, its counters and the threads directly in it."""

    settings: dict[str, str] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)
    threads: dict[str, Thread] = field(default_factory=dict)

    def since(self, before: "Group") -> "Group":
        """The growth of every counter, with the settings as they were at the start."""
        return Group(
            before.settings,
            {key: n - before.counters[key] for key, n in self.counters.items()},
            {tid: t.since(before.threads[tid]) for tid, t in self.threads.items()},
        )

    def to_json(self) -> dict[str, object]:
        return {
            "settings": self.settings,
            "cgroup_delta": self.counters,
            "threads": {tid: asdict(t) for tid, t in self.threads.items()},
        }


def rows(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text().splitlines()]


def read_snapshot(path: Path) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    name = ""
    for kind, *words in rows(path):
        if kind == "group":
            name = words[0]
            groups[name] = Group()
        elif kind == "thread":
            run, delay, slices = map(int, words[1:4])
            comm = " ".join(words[4:])
            groups[name].threads[words[0]] = Thread(comm, name, run, delay, slices)
        elif kind == "cpu.stat":
            groups[name].counters[words[0]] = int(words[1])
        elif kind == "cpu.pressure":
            total = int(words[-1].removeprefix("total="))
            groups[name].counters[f"pressure_{words[0]}_usec"] = total
        else:
            groups[name].settings[kind] = " ".join(words)
    return groups


def cause(words: list[str]) -> dict[str, str | None]:
    name, by = [*words, None, None][:2]
    return {"cause": name, "by": by}


def truth(folder: Path, groups: dict[str, Group]) -> dict[str, object]:
    result: dict[str, object] = {"also": None, "rise": None}
    victims: dict[str, dict[str, str | None]] = {}
    changes: list[dict[str, object]] = []
    for kind, *words in rows(folder / "plan.txt"):
        if kind == "victim":
            victims[words[0]] = cause(words[1:])
        elif kind == "machine":
            result |= {"kernel": words[0], "cpus": int(words[1])}
        elif kind == "change":
            file = Path(words[1].removeprefix("/sys/fs/cgroup"))
            changes.append(
                {
                    "time_ns": int(words[0]),
                    "cgroup": str(file.parent),
                    "file": file.name,
                    "value": " ".join(words[2:]),
                }
            )
        else:
            result[kind] = cause(words)
    first = next(iter(victims))
    return result | {
        "victim_cgroup": first,
        "planted": victims[first],
        "victims": victims,
        "changes": changes,
        "settings": groups[first].settings,
        "cgroup_delta": groups[first].counters,
        "threads": {
            tid: asdict(thread) for path in victims for tid, thread in groups[path].threads.items()
        },
        "groups": {path: group.to_json() for path, group in groups.items()},
        "cgroups": {inode: path for inode, path in rows(folder / "cgroups.txt")},
    }


def flaws(trace: Path, groups: dict[str, Group]) -> list[str]:
    """Reasons why the trace cannot be compared with the counters."""
    command = ["perf", "script", "-F", "event,trace", "--show-lost-events"]
    command += ["-i", str(trace)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        return [f"perf script failed: {done.stderr}"]
    text = done.stdout
    switches = Counter(re.findall(r"==> next_comm=.* next_pid=(\d+) ", text))
    found = ["events were lost"] if "PERF_RECORD_LOST" in text else []
    return found + [
        f"{thread.comm} ({tid}) ran {thread.timeslices} times, the trace has {switches[tid]}"
        for group in groups.values()
        for tid, thread in group.threads.items()
        if thread.timeslices != switches[tid]
    ]


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    before = read_snapshot(folder / "before.txt")
    after = read_snapshot(folder / "after.txt")
    groups = {path: group.since(before[path]) for path, group in after.items()}
    if found := flaws(folder / "perf.data", groups):
        sys.exit("\n".join(f"describe.py: {flaw}" for flaw in found))
    text = json.dumps(truth(folder, groups), indent=1, sort_keys=True)
    (folder / "truth.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
