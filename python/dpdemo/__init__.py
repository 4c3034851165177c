"""Plans and trains networks with the dpdemo program.

    plan = dpdemo.plan(model, example, card="rtx3090", batch=64)
    plan.fits, plan.images_per_second

`model` is a torch.nn.Module with an example of its input, an ExportedProgram, or what --model takes: a name
or a path. Keywords are the program's flags, with _ for -, and `dpdemo COMMAND --help-all` lists them.
`verbose` says whether to show the program's text while it works. A failure raises Error.
"""

import re
import tempfile
import warnings
from pathlib import Path
from typing import Any

from ._flags import PathName, names_data, words_of
from ._program import run_program
from ._pytorch import model_argument
from ._results import Error, Interrupted, Record, Result, Run

__all__ = [
    "Error",
    "Interrupted",
    "Record",
    "Result",
    "Run",
    "cards",
    "oom",
    "plan",
    "predict",
    "scale",
    "train",
]


def plan(model: object = None, example: object = None, *, verbose: bool = False, **flags: Any) -> Result:
    """Gives each device's memory, without allocating any. With `card`, estimates the speed."""
    return _study("plan", model, example, verbose, flags)


def oom(model: object = None, example: object = None, *, verbose: bool = False, **flags: Any) -> Result:
    """Finds the largest batch that fits."""
    return _study("oom", model, example, verbose, flags)


def cards(model: object = None, example: object = None, *, verbose: bool = False, **flags: Any) -> Result:
    """Compares cards and pairs of cards: fit, speed and price."""
    return _study("cards", model, example, verbose, flags)


def scale(model: object = None, example: object = None, *, verbose: bool = False, **flags: Any) -> Result:
    """Measures the speedup on each number of devices in `gpus`. With `card`, estimates it."""
    return _study("scale", model, example, verbose, flags)


def train(model: object = None, example: object = None, *, verbose: bool = True, **flags: Any) -> Run:
    """Trains the network. A module does not change until it is passed to Run.load_into.

    Ctrl-C saves the run and raises Interrupted. `train(resume=FOLDER)` then goes on with it.
    """
    with tempfile.TemporaryDirectory(prefix="dpdemo-") as scratch:
        flags["model"] = model_argument(model, example, Path(scratch))
        answer, text = run_program(["train", *words_of(flags)], verbose)
    if not verbose:
        _warn_of_notes(text, stacklevel=3)
    return Run(answer, text)


def predict(run: PathName, *files: PathName | list[PathName], verbose: bool = False, **flags: Any) -> Result:
    """Names the classes of images or recordings. `run` is a Run or a run's folder."""
    paths = [run]
    for item in files:
        paths += [item] if isinstance(item, PathName) else item
    answer, text = run_program(["predict", *words_of(flags, paths)], verbose)
    if not verbose:
        _warn_of_notes(text, stacklevel=3)
    return Result(answer, text)


def _study(command: str, model: object, example: object, verbose: bool, flags: dict[str, Any]) -> Result:
    # The question is about the network's own input, and not about that of the program's default data.
    if not names_data(flags):
        flags["data"] = "synthetic"
    with tempfile.TemporaryDirectory(prefix="dpdemo-") as scratch:
        flags["model"] = model_argument(model, example, Path(scratch))
        if flags.get("out") is None and not flags.get("trace"):
            flags["out"] = Path(scratch, "report")  # asking a question should leave no files
        answer, text = run_program([command, *words_of(flags)], verbose)
        saved = re.search(r"^Report: (.+)\n", text, re.MULTILINE)
        if saved and saved[1].startswith(scratch):
            text = text.replace(saved[0], "")
        result = Result(answer, text, Path(saved[1]) if saved else None)
    if not verbose:
        _warn_of_notes(text, stacklevel=4)
    return result


def _warn_of_notes(text: str, stacklevel: int) -> None:
    """A flag that had no effect, or doubtful data, must not pass in silence."""
    for note in re.findall(r"^(?:Note|Warning): (.*?\.)$", text, re.MULTILINE | re.DOTALL):
        warnings.warn(note.replace("\n", " "), stacklevel=stacklevel)
