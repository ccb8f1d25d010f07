"""The `tracemill` program."""

import signal
import sys

from ._native import run


def main() -> None:
    # Python's own handler would only make a note of Ctrl-C, for when the program has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(run(["tracemill", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
