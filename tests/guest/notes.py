"""The recorder's notes in a perf.data, read as docs/formats/perf.md describes them."""

import struct
from pathlib import Path
from typing import NamedTuple

SYMBOL, QUOTA, CPU_STAT, THREAD, SETTINGS, CPU_PRESSURE = 7, 8, 9, 14, 15, 16
MEMORY_PRESSURE, IO_PRESSURE, STEAL, RECORDER, SCHED_EXT, RT_LIMIT = range(17, 23)


class Note(NamedTuple):
    time_ns: int
    tag: int
    words: tuple
    text: str


class Notes:
    def __init__(self, file="perf.data"):
        data, self.all = Path(file).read_bytes(), []
        at, length = struct.unpack_from("QQ", data, 40)
        end = at + length
        while at < end:
            kind, _, size = struct.unpack_from("IHH", data, at)
            if kind == 65 and data[at + 8 : at + 16] == b"tracemil":
                time_ns, tag, *words = struct.unpack_from("5Q", data, at + 16)
                text = data[at + 56 : at + size].rstrip(b"\0").decode()
                self.all.append(Note(time_ns, tag, tuple(words), text))
            at += size

    def tagged(self, tag, cgroup=None):
        found = (note for note in self.all if note.tag == tag)
        return [note for note in found if cgroup in (None, note.text.split("\n")[0])]

    def thread(self, tid):
        """Each policy, nice value, real-time priority, kernel flag and affinity that it has had."""
        own = (note for note in self.tagged(THREAD) if note.words[0] == tid)
        return [(*struct.unpack("BbBB", struct.pack("I", n.words[1])), n.text) for n in own]

    def settings(self, cgroup):
        """The latest."""
        lines = self.tagged(SETTINGS, cgroup)[-1].text.split("\n")[1:]
        return dict(line.split(" ", 1) for line in lines)
