"""What the calls return and raise."""

import contextlib
import html
from pathlib import Path
from typing import Any, TypeVar

ModuleType = TypeVar("ModuleType")


class Error(Exception):
    """A failure. `kind` is input, out_of_memory, device, diverged, interrupted or internal.

    If a run left a checkpoint, `out` is its folder, for `train(resume=error.out)`.
    """

    def __init__(self, kind: str, message: str, out: str | None = None) -> None:
        super().__init__(kind, message, out)  # all of them, so that it can be pickled
        self.kind = kind
        self.message = message
        self.out = out

    def __str__(self) -> str:
        return self.message


class Interrupted(Error, KeyboardInterrupt):
    """Ctrl-C, or a signal, stopped the program. A run has saved first."""


class Record(dict[str, Any]):
    """A JSON object, whose keys are also attributes."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(f"there is no {key!r} here. The keys are: {', '.join(self)}")
        return self[key]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


class Result(Record):
    """A command's JSON. Printed, it is the program's text, and in a notebook it is the report."""

    def __init__(self, answer: Record, text: str, report: Path | None = None) -> None:
        super().__init__(answer)
        self._text = text.strip("\n")
        self._report: str | None = None
        if report is not None:
            with contextlib.suppress(OSError):  # a result is good without its report
                self._report = report.read_text(encoding="utf-8", errors="replace")

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        if self._report is None:
            return f"<pre>{html.escape(self._text)}</pre>"
        # The report is a whole page. In a frame, its styles and the notebook's leave each other alone.
        return (
            f'<iframe sandbox title="dpdemo report" srcdoc="{html.escape(self._report)}" '
            'style="width: 100%; height: 640px; border: 1px solid #ccc; resize: vertical"></iframe>'
        )


class Run(Result):
    """A finished training run. It stands for its folder wherever a path is wanted."""

    def __init__(self, answer: Record, text: str) -> None:
        self._folder = Path(answer.out).absolute()
        super().__init__(answer, text, self._folder / "report.html")

    def __fspath__(self) -> str:
        return str(self._folder)

    def load_into(self, module: ModuleType) -> ModuleType:
        """Copies the trained weights into a torch.nn.Module, and returns it. A failure changes nothing.

        If the run replaced the last layer for its data's classes, the module's is resized too.
        """
        from ._weights import load_weights  # which needs PyTorch

        load_weights(self._folder / "model.safetensors", module)
        return module
