"""Saves a PyTorch network as the .pt2 archive that the program reads."""

import copy
import re
import sys
from pathlib import Path
from typing import Any

from ._flags import PathName
from ._results import Error


def model_argument(model: Any, example: Any, scratch: Path) -> PathName | None:
    """The value of --model. An archive goes into `scratch`, and its name is the network's name in reports."""
    torch: Any = sys.modules.get("torch")  # whoever has a module has imported it
    if torch and isinstance(model, torch.nn.Module):
        module = unwrap(model)
        return _save(_export(module, example), type(module).__name__, scratch)
    if example is not None:
        raise Error(
            "input", "an example goes only with a torch.nn.Module. `resolution` resizes other inputs."
        )
    if torch and isinstance(model, torch.export.ExportedProgram):
        return _save(model, _class_of(model), scratch)
    if model is None or isinstance(model, PathName):
        return model
    raise Error(
        "input",
        f"model must be a torch.nn.Module, an ExportedProgram, a name or a path, and not {type(model)}.",
    )


def unwrap(module: Any) -> Any:
    """The network inside DataParallel, DistributedDataParallel and torch.compile."""
    import torch

    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrap(module.module)
    return unwrap(module._orig_mod) if "_orig_mod" in module._modules else module


def _export(module: Any, example: Any) -> Any:
    import torch

    if isinstance(example, tuple | list) and len(example) == 1:
        example = example[0]
    shape = example.shape if isinstance(example, torch.Tensor) else example
    if not isinstance(shape, tuple | list) or not shape or any(type(n) is not int or n < 1 for n in shape):
        raise Error(
            "input", "a module needs one example input or its shape, as in torch.zeros(1, 3, 224, 224)."
        )

    # In train mode, batch norm can refuse a batch of one. Some modules have that size built in, though.
    failures = []
    with torch.inference_mode(False), torch.enable_grad():
        for batch in [2, 1] if shape[0] == 1 else [shape[0]]:
            # Zeros keep the user's data out of the archive, which a run's folder may hold on to.
            zeros = torch.zeros(batch, *shape[1:], dtype=torch.float32, device="cpu")
            try:
                return torch.export.export(_copy_for_export(module).train(), (zeros,))
            except Error:
                raise
            except Exception as failure:
                failures.append(failure)
    message = f"cannot export {type(module).__name__} for an input of {tuple(shape)}: {failures[0]}"
    raise Error("input", message) from failures[0]


def _copy_for_export(module: Any) -> Any:
    """A copy on the CPU in fp32. It takes no memory on the module's own device, as a plain deepcopy would."""
    import torch

    copies = {}
    for layer in module.modules():
        for tensor in [
            *layer.parameters(recurse=False),
            *layer.buffers(recurse=False),
            *vars(layer).values(),
        ]:
            if not isinstance(tensor, torch.Tensor) or id(tensor) in copies:
                continue
            if tensor.is_meta:
                raise Error(
                    "input", "the module is on the meta device, so it has no weights. Make it on the CPU."
                )
            dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
            values = tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            copies[id(tensor)] = torch.nn.Parameter(values, tensor.requires_grad) if is_parameter else values
    twin = copy.deepcopy(module, copies)
    twin.register_forward_hook(_as_plain_tuple)
    return twin


def _as_plain_tuple(_module: Any, _inputs: Any, output: Any) -> Any:
    """torch.export.save fails on a named tuple, which GoogLeNet and Inception return."""
    return tuple(output) if isinstance(output, tuple) else output


def _class_of(program: Any) -> str:
    """Each operator of an ExportedProgram lists the modules around it, the outermost first."""
    for node in program.graph.nodes:
        for path, class_name in node.meta.get("nn_module_stack", {}).values():
            if path == "" and isinstance(class_name, str):
                return class_name.rpartition(".")[2]
    return "network"


def _save(program: Any, name: str, scratch: Path) -> Path:
    import torch

    path = scratch / (re.sub(r"\W", "_", name) + ".pt2")
    try:
        torch.export.save(program, path)
    except Exception as failure:
        raise Error("input", f"cannot save {name} in {scratch}: {failure}") from failure
    return path
