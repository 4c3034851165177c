"""Keeps the program's text, and shows it and its progress bar in a terminal or a notebook."""

import codecs
import contextlib
import html
import os
import re
import sys
import tty
from typing import Any

# What src/report/progress.cpp draws on a terminal.
BAR = re.compile(r"\r\[[# ]*\] (?P<line>(?P<step>\d+)/(?P<steps>\d+)[^\x1b]*)\x1b\[K")


class Output:
    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._in_notebook = _in_notebook()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._pieces: list[str] = []
        self._unfinished = ""
        self._after_bar = False
        self._bar: Any = None

    @property
    def text(self) -> str:
        """All that the program has said, without the bar."""
        return "".join(self._pieces) + self._unfinished

    def open_channel(self) -> tuple[int, int]:
        """The end to read, and the program's end. It draws a bar on a terminal, and logs lines to a pipe."""
        if self._verbose and (self._in_notebook or sys.stderr.isatty()):
            with contextlib.suppress(OSError):  # some containers have no terminals
                reader, writer = os.openpty()
                tty.setraw(writer)
                return reader, writer
        return os.pipe()

    def add(self, chunk: bytes) -> None:
        *pieces, self._unfinished = re.split(
            r"(?<=\n)|(?<=\x1b\[K)", self._unfinished + self._decoder.decode(chunk)
        )
        for piece in pieces:
            bar = BAR.fullmatch(piece)
            is_text = not bar and not (self._after_bar and piece == "\n")
            self._after_bar = bar is not None
            if is_text:
                self._pieces.append(piece)
            if not self._verbose:
                continue
            if not self._in_notebook:
                print(piece, end="", file=sys.stderr, flush=True)
            elif bar:
                self._draw(bar)
            elif is_text:
                print(piece, end="", flush=True)  # a notebook paints standard error red

    def _draw(self, bar: re.Match[str]) -> None:
        from IPython.display import HTML, display

        drawn = HTML(
            f'<progress value="{bar["step"]}" max="{bar["steps"]}" style="width: 20em"></progress> '
            f"{html.escape(bar['line'])}"
        )
        if self._bar is None:
            self._bar = display(drawn, display_id=True)
        else:
            self._bar.update(drawn)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
