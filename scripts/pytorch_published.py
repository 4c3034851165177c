"""Saves a ResNet-18 in the ways that people publish weights, and starts dpdemo from each file.

Where dpdemo refuses a file and gives a command to convert it, that command is run as it stands.
"""

import argparse
import os
import pickle
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
from safetensors.torch import load_file

CLASSES = 3
AWKWARD_NAME = """-it's "my" $best (1)"""


def training_checkpoint(net: torch.nn.Module) -> dict:
    """As the ImageNet examples of PyTorch and timm save it."""
    optimizer = torch.optim.Adam(net.parameters())
    optimizer.state[net.fc.bias] = {"step": torch.tensor(1.0), "exp_avg": torch.zeros(CLASSES)}
    return {
        "epoch": 3,
        "args": argparse.Namespace(lr=0.1),
        "best_acc1": torch.tensor(0.5),
        "rng_state": torch.get_rng_state(),
        "optimizer": optimizer.state_dict(),
        "state_dict": {f"module._orig_mod.{name}": value for name, value in net.state_dict().items()},
        "state_dict_ema": {name: value * 0 for name, value in net.state_dict().items()},
    }


def with_shared_memory(net: torch.nn.Module) -> dict:
    """Filters with their channels last, and two tensors that are one."""
    weights = net.to(memory_format=torch.channels_last).state_dict()
    weights["layer1.0.bn1.weight"] = weights["bn1.weight"]
    return weights


def two_networks(net: torch.nn.Module) -> dict:
    student = {name: value * 0 for name, value in net.state_dict().items()}
    return {"student": student, "teacher": {f"module.{k}": v for k, v in net.state_dict().items()}}


def as_numpy_pickle(net: torch.nn.Module, path: Path) -> None:
    path.write_bytes(pickle.dumps({"model": {k: v.numpy() for k, v in net.state_dict().items()}}))


WAYS: dict[str, Callable[[torch.nn.Module, Path], object]] = {
    "published_state_dict": lambda net, path: torch.save(net.state_dict(), path),
    "published_old_format": lambda net, path: torch.save(
        net.state_dict(), path, _use_new_zipfile_serialization=False
    ),
    "published_checkpoint": lambda net, path: torch.save(training_checkpoint(net), path),
    "published_shared": lambda net, path: torch.save(with_shared_memory(net), path),
    "published_two": lambda net, path: torch.save(two_networks(net), path),
    "published_module": lambda net, path: torch.save(net, path),
    "published_pickle": lambda net, path: path.write_bytes(pickle.dumps(net.state_dict())),
    "published_numpy": as_numpy_pickle,
}


def follow_advice(message: str, folder: Path) -> str:
    """Runs the command that a message ends with, and returns the file that it made."""
    command = message.strip().splitlines()[-1]
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(line: str) -> subprocess.CompletedProcess:
        return subprocess.run(["sh", "-c", line], cwd=folder, env=environment, capture_output=True, text=True)

    done = run(command)
    if "Weights only load failed" in done.stderr and "change weights_only to False" in message:
        done = run(command.replace("weights_only=True", "weights_only=False"))
    if done.returncode != 0:
        sys.exit(f"The advice does not work:\n{message}\n{done.stderr}")
    return shlex.split(command)[4]


def check_published(command: list[str], way: str, write_data: Callable[[Path, int], None]) -> bool:
    torch.manual_seed(0)
    net = torchvision.models.resnet18(num_classes=CLASSES)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data").mkdir()
        write_data(folder / "data", CLASSES)
        file = f"{AWKWARD_NAME}.pth"
        WAYS[way](net, folder / file)
        flags = "--model resnet18 --data data --batch 2 --steps 1 --lr 0 --freeze backbone --out run"
        for _ in range(3):  # at most a conversion and a choice between networks
            run = subprocess.run(
                [*command, *flags.split(), f"--init={file}"], cwd=folder, capture_output=True, text=True
            )
            if run.returncode != 2:
                break
            file = follow_advice(run.stderr, folder)
        if run.returncode != 0:
            sys.exit(f"{way}: dpdemo failed with exit code {run.returncode}:\n{run.stderr}")
        saved, original = load_file(folder / "run/model.safetensors"), net.state_dict()
        passed = all(torch.equal(value, original[name]) for name, value in saved.items())
    print(f"{way:22}   {len(saved)} tensors compared after the conversion  {'ok' if passed else 'FAILED'}")
    return passed
