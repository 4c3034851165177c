#!/usr/bin/env python3
"""Trains the same networks with dpdemo and with PyTorch, from the same weights and images, and compares.

The truth is PyTorch in fp64. dpdemo's fp32 must come about as close to it as PyTorch's own fp32 does.
Then files as PyTorch saves them are converted by dpdemo's own advice, and must load to the bit.
Needs torch, torchvision and safetensors.
"""

import argparse
import csv
import itertools
import json
import math
import struct
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytorch_reference as reference
import torch
from pytorch_published import WAYS, check_published
from pytorch_reference import Case, Result, Weights
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parent.parent
RECORD = ROOT / "tests/train/pytorch_record.json"

# Vectors (biases and batch-norm scales) move little for their size, so merely storing them in fp32 is a large
# error. They are judged apart, to keep that from excusing the filters.
KINDS = ("losses", "filters", "vectors", "statistics")

SLACK = 5  # dpdemo may be this many times as far from fp64 as PyTorch's fp32 is
FLOOR = 2**-22  # PyTorch counts as at least this far, two fp32 steps: a handful of losses can be lucky
WIDE_MARGIN = 20

# Small batches of small images have few ReLUs and pools, so that a seed with a wide margin can be found.
# The weight decay is large, so that it is a good part of each update.
RECORDED = [
    Case("cnn_sgd_constant", "cnn", 1, 12, 8, "sgd", "constant", lr=0.02, seed=0),
    Case("cnn_sgd_one_cycle", "cnn", 1, 28, 2, "sgd", "one-cycle", lr=0.02, seed=43),
    Case("cnn_plain_sgd", "cnn", 3, 14, 5, "sgd", "cosine", lr=0.05, momentum=0, weight_decay=0, seed=4),
    Case("cnn_adam_cosine", "cnn", 1, 12, 8, "adam", "cosine", lr=0.001, seed=12),
    Case("resnet18_sgd_cosine", "resnet18", 3, 40, 4, "sgd", "cosine", lr=0.005, seed=36),
]
TRAINED = [
    *RECORDED,
    Case("resnet50_one_step", "resnet50", 3, 40, 2, "sgd", "constant", lr=0.05, steps=1, seed=6),
]

# One step at a rate too small to move a weight, as dpdemo's dropout cannot draw PyTorch's random numbers.
EVALUATED = [
    Case(f"{model}_evaluation", model, 3, 64, 4, "sgd", "constant", lr=1e-20, steps=1)
    for model in ("cnn", "resnet18", "resnet50", "vgg16")
]
TEST_IMAGES = 21


def write_idx(folder: Path, prefix: str, images: np.ndarray, labels: np.ndarray) -> None:
    for name, values in (("images-idx3", images), ("labels-idx1", labels)):
        header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
        (folder / f"{prefix}-{name}-ubyte").write_bytes(header + values.tobytes())


def write_blank_images(folder: Path, classes: int) -> None:
    write_idx(folder, "train", np.zeros((classes, 32, 32, 3), np.uint8), np.arange(classes, dtype=np.uint8))


def run_dpdemo(
    command: list[str], case: Case, start: Weights, test_set: tuple[np.ndarray, np.ndarray] | None = None
) -> tuple[Result, dict]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_idx(folder, "train", *reference.training_set(case))
        if test_set:
            write_idx(folder, "t10k", *test_set)
        save_file(start, folder / "start.safetensors")
        files = ["--data", name, "--init", f"{name}/start.safetensors", "--out", f"{name}/run"]
        fixed = ["--precision", "fp32", "--no-baseline", "--no-shuffle", "--augment", "none", "--json"]
        run = subprocess.run([*command, *case.flags(), *files, *fixed], capture_output=True, text=True)
        if run.returncode != 0:
            sys.exit(f"{case.name}: dpdemo failed with exit code {run.returncode}:\n{run.stderr}")
        with open(folder / "run/metrics.csv", newline="") as metrics:
            losses = [float(row["loss"]) for row in csv.DictReader(metrics)]
        weights = load_file(folder / "run/model.safetensors")
        reference.network(case, weights, torch.float32)  # PyTorch must be able to load the file as it is
        return Result(losses, weights, []), json.loads(run.stdout)


def distances(result: Result, exact: Result, start: Weights) -> dict[str, float]:
    """The worst step's relative error, and the worst tensor's error relative to how far training moved it."""
    errors: dict[str, list[float]] = {kind: [] for kind in KINDS}
    errors["losses"] = [abs(a / b - 1) for a, b in zip(result.losses, exact.losses, strict=True)]
    for name, want in exact.weights.items():
        error = (result.weights[name] - want).norm() / (want - start[name]).norm()
        kind = "statistics" if "running_" in name else "filters" if want.dim() > 1 else "vectors"
        errors[kind].append(error.item())
    return {kind: float(np.max(values)) for kind, values in errors.items()}  # np.max keeps a NaN


def train_twice(case: Case) -> tuple[Weights, Result, Result]:
    start = reference.starting_weights(case)
    return start, reference.train(case, start, torch.float64), reference.train(case, start, torch.float32)


def bounds(pytorch: dict[str, float]) -> dict[str, float]:
    return {kind: SLACK * max(distance, FLOOR) for kind, distance in pytorch.items()}


def check_training(command: list[str], case: Case) -> bool:
    start, exact, rounded = train_twice(case)
    theirs = distances(rounded, exact, start)
    ours = distances(run_dpdemo(command, case, start)[0], exact, start)
    passed = all(ours[kind] <= bound for kind, bound in bounds(theirs).items())
    columns = "".join(f"{ours[kind]:11.1e}{theirs[kind]:9.1e}" for kind in ours)
    print(f"{case.name:22}{columns}{reference.margin(exact, rounded):9.0f}  {'ok' if passed else 'FAILED'}")
    return passed


def check_evaluation(command: list[str], case: Case) -> bool:
    """Labels test images with PyTorch's answers, so that dpdemo's accuracy is the share it agrees with."""
    start = reference.starting_weights(case)
    net = reference.network(case, start, torch.float32)
    images = reference.pixels(case, "test", TEST_IMAGES)
    with torch.no_grad():
        net(reference.normalized(reference.training_set(case)[0], torch.float32))  # moves the statistics
        logits = net.eval()(reference.normalized(images, torch.float32))
    # Noise images all look alike to a random network. With the logits' common part taken out through the
    # last bias, the answers hang on small differences.
    start[list(start)[-1]] -= logits.mean(0)
    answers = (logits - logits.mean(0)).argmax(1).to(torch.uint8).numpy()
    summary = run_dpdemo(command, case, start, (images, answers))[1]
    classes = len(set(answers))
    passed = summary["accuracy"] == 1 and summary["evaluated"] == TEST_IMAGES and classes >= 4
    agreed = round(summary["accuracy"] * summary["evaluated"])
    verdict = "ok" if passed else "FAILED"
    print(f"{case.name:22}   {agreed} of {TEST_IMAGES} answers agree, over {classes} classes  {verdict}")
    return passed


def record(case: Case) -> str:
    """The fp64 run in brief: for each tensor, its change's length and its sum with random signs."""
    start, exact, rounded = train_twice(case)
    limits = {kind: float(f"{x:.2g}") for kind, x in bounds(distances(rounded, exact, start)).items()}
    head = {
        "flags": " ".join(case.flags()),
        "seed": case.seed,
        "images": [case.steps * case.batch, case.side, case.side, case.channels],
        "bounds": limits,
        "losses": [round(loss, 9) for loss in exact.losses],
    }
    tensors = []
    for name, value in exact.weights.items():
        change = (value - start[name]).flatten().numpy()
        signs = np.where(reference.uniform(case.seed, f"signs of {name}", len(change)) < 0.5, -1, 1)
        length, projection = math.sqrt(change @ change), signs @ change
        tensors.append(f'    ["{name}", {list(value.shape)}, {length:.8g}, {projection:.8g}]')
    lines = [f'  "{key}": {json.dumps(value)},\n' for key, value in head.items()]
    return f'"{case.name}": {{\n' + "".join(lines) + '  "tensors": [\n' + ",\n".join(tensors) + "\n]}"


def find_seed(case: Case) -> int:
    """Goes by PyTorch alone, so the choice cannot favour dpdemo."""
    margins = (reference.margin(*train_twice(replace(case, seed=seed))[1:]) for seed in itertools.count())
    return next(seed for seed, margin in enumerate(margins) if margin >= WIDE_MARGIN)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="only cases whose names start like this")
    parser.add_argument("--dpdemo", default=str(ROOT / "build/dpdemo"), help="the program to check")
    parser.add_argument("--backend", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--record", action="store_true", help=f"write all of {RECORD.relative_to(ROOT)}")
    parser.add_argument("--find-seeds", action="store_true", help="print a seed with a wide margin per case")
    options = parser.parse_args()
    torch.set_num_threads(1)

    if options.record:
        RECORD.write_text("{\n" + ",\n".join(map(record, RECORDED)) + "\n}\n")
        return 0

    prefixes = tuple(options.cases) or ""
    trained = [case for case in TRAINED if case.name.startswith(prefixes)]
    evaluated = [case for case in EVALUATED if case.name.startswith(prefixes)]
    published = [way for way in WAYS if way.startswith(prefixes)]
    if not trained + evaluated + published:
        names = [case.name for case in TRAINED + EVALUATED] + list(WAYS)
        parser.error("no such case. They are " + ", ".join(names))
    if options.find_seeds:
        for case in trained:
            print(case.name, find_seed(case), flush=True)
        return 0

    if not Path(options.dpdemo).is_file():
        parser.error(f"{options.dpdemo} is missing. Run scripts/build.")
    command = [str(Path(options.dpdemo).resolve()), "--backend", options.backend]
    print(f"Distance from PyTorch {torch.__version__} in fp64, for dpdemo and for PyTorch in fp32")
    print(" " * 22 + "".join(f"{kind:>20}" for kind in KINDS))
    print(" " * 22 + "     dpdemo  PyTorch" * len(KINDS) + "   margin")
    results = [check_training(command, case) for case in trained]
    results += [check_evaluation(command, case) for case in evaluated]
    results += [check_published(command, way, write_blank_images) for way in published]
    print(f"{sum(results)} of {len(results)} cases agree. PyTorch loaded every file that dpdemo saved.")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
