"""Puts a run's weights back into a PyTorch module."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import torch

from ._pytorch import unwrap
from ._results import Error


def load_weights(path: Path, module: Any) -> None:
    if not isinstance(module, torch.nn.Module):
        raise Error("input", f"load_into takes a torch.nn.Module, and not {type(module)}.")
    module = unwrap(module)
    saved, classes = _read_safetensors(path)
    parameters = dict(module.named_parameters(remove_duplicate=False))
    own = parameters | dict(module.named_buffers(remove_duplicate=False))

    # A tied weight needs only one of its names. A buffer that the run lacks is one that it never changed.
    covered = {id(own[name]) for name in saved if name in own}
    missing = [name for name, parameter in parameters.items() if id(parameter) not in covered]
    unknown = [name for name in saved if name not in own]
    if missing or unknown:
        lacks = [
            f"The {who} lacks {_some(names)}."
            for who, names in [("run", missing), ("module", unknown)]
            if names
        ]
        raise Error("input", f"{path} is not of this {type(module).__name__}. {' '.join(lacks)}")
    resized = [name for name in saved if saved[name].shape != own[name].shape]
    for name in resized:
        is_output = isinstance(_layer_of(module, name), torch.nn.Linear | torch.nn.Conv2d)
        if not is_output or saved[name].shape != (classes, *own[name].shape[1:]):
            shapes = f"{tuple(saved[name].shape)} in the run, but {tuple(own[name].shape)} in the module"
            raise Error("input", f"{name} is {shapes}.")
    if resized:
        change = f"from {len(own[resized[0]])} classes to the data's {classes}"
        warnings.warn(f"The module's last layer changes {change}, as the run's did.", stacklevel=3)

    with torch.no_grad():
        for name in resized:
            own[name].data, own[name].grad = own[name].new_empty(saved[name].shape), None
            layer = _layer_of(module, name)
            setattr(layer, "out_features" if isinstance(layer, torch.nn.Linear) else "out_channels", classes)
        for name, values in saved.items():
            own[name].copy_(values)


def _layer_of(module: Any, tensor_name: str) -> Any:
    return module.get_submodule(tensor_name.rpartition(".")[0])


def _read_safetensors(path: Path) -> tuple[dict[str, Any], int]:
    """The tensors, and the number of classes. The file is a header's length, the header, and the data."""
    try:
        data = bytearray(path.read_bytes())
        start = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(data[8:start])
        classes = json.loads(header.pop("__metadata__", {}).get("classes", "[]"))
        tensors = {}
        for name, entry in header.items():
            dtype = {"F32": torch.float32, "I64": torch.int64}[entry["dtype"]]
            count, offset = math.prod(entry["shape"]), start + entry["data_offsets"][0]
            tensors[name] = torch.frombuffer(data, dtype=dtype, count=count, offset=offset).view(
                entry["shape"]
            )
    except (OSError, ValueError, KeyError) as error:
        raise Error("input", f"cannot read the weights in {path}: {error}") from error
    return tensors, len(classes)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
