"""The `dpdemo` command, which is also `python -m dpdemo`."""

import os
import signal
import sys

from ._program import environment, find_program
from ._results import Error


def main() -> None:
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        program = find_program()
        os.execve(program, ["dpdemo", *sys.argv[1:]], environment(program))
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
