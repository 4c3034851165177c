"""Turns keywords into the words of a command line. No shell ever sees them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ._results import Error

PathName = str | os.PathLike


def words_of(flags: Mapping[str, Any], operands: Sequence[PathName] = ()) -> list[str]:
    words = ["--json"]
    for keyword, value in flags.items():
        if value is None or keyword == "json":
            continue
        for text in _comparisons(value) if keyword == "compare" else [_text_of(value)]:
            if not text:
                raise Error("input", f"{keyword}: the value is empty. None leaves a flag out.")
            # In one word, a value that starts with a dash cannot be taken for a flag.
            words.append(f"--{keyword.replace('_', '-')}={text}")
    return [*words, "--", *map(_text_of, operands)] if operands else words


def names_data(flags: Mapping[str, Any]) -> bool:
    """Whether the data is chosen by a keyword, a comparison or a config file."""
    if flags.get("data") is not None:
        return True
    if any(item.startswith("data=") for item in _comparisons(flags.get("compare") or [])):
        return True
    if flags.get("config") is None:
        return False
    try:
        config = Path(_text_of(flags["config"])).read_text(errors="replace")
    except OSError:
        return True  # it may be one of those that come with the program, which knows where they are
    return re.search(r"""^\s*["']?data["']?\s*=""", config, re.MULTILINE) is not None


def _comparisons(value: Any) -> list[str]:
    """--compare is the one flag that is repeated."""
    if isinstance(value, Mapping):
        return [f"{keyword.replace('_', '-')}={_text_of(values)}" for keyword, values in value.items()]
    return [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]


def _text_of(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | bytes | os.PathLike):
        text = os.path.expanduser(os.fsdecode(value))
        # Path("./shapes") loses its dot, and would then name the built-in data.
        is_bare_path = isinstance(value, os.PathLike) and "/" not in text and os.path.exists(text)
        return f"./{text}" if is_bare_path else text
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays
        return _text_of(value.tolist())
    if isinstance(value, Iterable):
        return ",".join(map(_text_of, value))
    return str(value)
