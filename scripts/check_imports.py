#!/usr/bin/env python3
"""Exports networks from PyTorch, and checks that dpdemo plans them and trains them as PyTorch does.

The truth is two steps of SGD in fp64. dpdemo must come about as close to it as PyTorch's own fp32 does, in
every mode. Needs torch, torchvision, timm and safetensors.
"""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytorch_networks as own
import timm
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from pytorch_reference import Weights, normalized
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils import _pytree

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "tests/import/fixtures"
Maker = Callable[[], nn.Module]

TORCHVISION = [
    "alexnet", "convnext_tiny", "densenet121", "efficientnet_b0", "efficientnet_v2_s", "googlenet",
    "inception_v3", "mnasnet0_5", "mobilenet_v2", "mobilenet_v3_large", "regnet_y_400mf", "resnet18",
    "resnext50_32x4d", "shufflenet_v2_x0_5", "squeezenet1_1", "vgg11_bn", "vit_b_16", "wide_resnet50_2",
]  # fmt: skip
TIMM = [
    "resnet50", "mobilenetv3_large_100", "efficientnet_b0", "tf_efficientnet_b0", "convnext_tiny",
    "vit_base_patch16_224",
]  # fmt: skip
REFUSED = ["swin_t", "maxvit_t"]

models = torchvision.models
HAND_WRITTEN: dict[str, Maker] = {
    "sequential": own.sequential,
    "functional": own.Functional,
    "attention": own.Attention,
    "corners": own.Corners,
}
OTHERS: dict[str, Maker] = {
    "unet": own.UNet,
    "noisy": own.noisy,
    "unsupported": own.Unsupported,
    "stale": own.Stale,
}
FAMILIES: dict[str, Maker] = {
    "resnet": models.resnet18,
    "resnext": partial(models.ResNet, models.resnet.Bottleneck, [1] * 4, groups=8, width_per_group=4),
    "mobilenet_v2": partial(models.mobilenet_v2, width_mult=0.5),
    "mobilenet_v3": models.mobilenet_v3_small,
    "efficientnet": partial(models.efficientnet_b0, stochastic_depth_prob=0),
    "regnet": models.regnet_y_400mf,
    "densenet": partial(models.DenseNet, 16, (2, 3, 3, 2), 32),
    "squeezenet": models.squeezenet1_1,
    "shufflenet": models.shufflenet_v2_x0_5,
    "googlenet": partial(models.googlenet, init_weights=False),
    "convnext": partial(
        models.ConvNeXt,
        [models.convnext.CNBlockConfig(24, 48, 2), models.convnext.CNBlockConfig(48, None, 2)],
    ),
    "vit": partial(models.VisionTransformer, 64, 16, num_layers=3, num_heads=3, hidden_dim=48, mlp_dim=96),
}

BATCH, STEPS, DECAY = 4, 2, 0.01
SMALL_RATE, DEEP_RATE = 0.05, 1e-3  # a long first step would make a deep network's second one chaotic
FIXED = "--lr-schedule constant --precision fp32 --no-shuffle --no-baseline"
# Batch norm sees the whole batch in each.
LAYOUTS = {
    "single": "",
    "data": "--gpus 2 --mode data --sync-bn",
    "sharded": "--gpus 2 --mode sharded --sync-bn",
    "model": f"--gpus 2 --mode model --micro-batch {BATCH}",
    "recompute": "--recompute",
}
SLACK = 5  # dpdemo may be this many times as far from fp64 as PyTorch's fp32 is
# Rounding can tip a ReLU or a max-pool the other way, which moves the result by 1e-3.
# A fault shows with every seed.
SEEDS = range(3)
TELLING = 2e-3  # if PyTorch's fp32 is farther from fp64, the comparison says too little


def export(net: nn.Module, example: torch.Tensor, path: Path, dynamic: bool = False) -> None:
    shapes = ({0: torch.export.Dim.AUTO},) if dynamic else None
    program = torch.export.export(net, (example,), dynamic_shapes=shapes)
    program._example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it has this machine's paths, which do not belong in a fixture
        node.meta.pop("from_node", None)
    torch.export.save(program, path)


def run(command: list[str], *words: object) -> dict:
    done = subprocess.run([*command, *map(str, words), "--json"], capture_output=True, text=True)
    return json.loads(done.stdout)


def check_plan(command: list[str], name: str, make: Maker, folder: Path) -> bool:
    side = 299 if name == "inception_v3" else 224
    # On the meta device there are no weights to draw or to write. RegNet computes its widths with tensors.
    with torch.device("cpu" if name.startswith("regnet") else "meta"):
        net = make()
        export(net, torch.empty(2, 3, side, side), folder / "net.pt2")
    plan = run(command, "plan", "--model", folder / "net.pt2", "--card", "rtx3090", "--batch", 8)
    theirs = sum(parameter.numel() for parameter in net.parameters())
    if name in REFUSED:
        message = plan.get("error", {}).get("message", "")
        passed, seen = (
            "that dpdemo lacks" in message,
            " ".join(w for w in message.split() if w.startswith("aten.")),
        )
    else:
        passed, seen = plan.get("parameters") == theirs, plan.get("parameters") or plan["error"]["message"]
    print(f"{name:30}{theirs:12}  {seen}  {'ok' if passed else 'FAILED'}")
    return passed


def prepared(make: Maker, seed: int = 0) -> nn.Module:
    """With no dropout, and no weights at zero or nearly so, which would hide the layers before them."""
    torch.manual_seed(seed)
    net = make()
    for module in net.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    with torch.no_grad():
        for parameter in net.parameters():
            if parameter.numel() == 1 or parameter.std() == 0:
                parameter.add_(0.1 * torch.randn_like(parameter))
    return net


def write_data(folder: Path, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Coarse blocks under noise, so that the images differ as a whole. One is of each class."""
    random = np.random.default_rng(0)
    channels, height, width = shape
    blocks = (
        random.integers(0, 192, (own.CLASSES, 4, 4, channels)).repeat(height // 4, 1).repeat(width // 4, 2)
    )
    images = (blocks + random.integers(0, 64, blocks.shape)).astype(np.uint8)
    labels = random.permutation(own.CLASSES).astype(np.uint8)
    folder.mkdir(exist_ok=True)
    for part in ("train", "test"):
        np.save(folder / f"x_{part}.npy", images)
        np.save(folder / f"y_{part}.npy", labels)
    return images, labels


def trained(
    start: nn.Module, images: np.ndarray, labels: np.ndarray, rate: float, dtype: torch.dtype
) -> Weights:
    net = copy.deepcopy(start).to(dtype)
    optimizer = torch.optim.SGD(net.parameters(), lr=rate, momentum=0.9, weight_decay=DECAY)
    for step in range(STEPS):
        batch = slice(step * BATCH, (step + 1) * BATCH)
        output = net(normalized(images[batch], dtype))
        optimizer.zero_grad()
        logits = output[0] if isinstance(output, tuple) else output
        F.cross_entropy(logits, torch.from_numpy(labels[batch]).long()).backward()
        optimizer.step()
    return {name: value for name, value in net.state_dict().items() if value.is_floating_point()}


def distance(weights: Weights, exact: Weights, start: Weights) -> float:
    """The error against how far training moved the parameters, or the statistics if that is larger."""

    def of(names: list[str]) -> float:
        error = torch.stack([(weights[name] - exact[name]).norm() for name in names]).norm()
        return (error / torch.stack([(exact[name] - start[name]).norm() for name in names]).norm()).item()

    kinds = [[name for name in exact if ("running_" in name) == running] for running in (False, True)]
    return float(np.max([of(names) for names in kinds if names]))  # np.max keeps a NaN


def check_training(command: list[str], name: str, make: Maker, folder: Path, seed: int) -> bool:
    shape, rate = (own.SHAPE, SMALL_RATE) if name in HAND_WRITTEN else ((3, 64, 64), DEEP_RATE)
    net = prepared(make if name in HAND_WRITTEN else partial(make, num_classes=own.CLASSES), seed)  # type: ignore[call-arg]
    # In a deep stack of fresh batch norms and ReLUs, gradients explode, and rounding decides the second step.
    # With most ReLUs open, they do not.
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d) and module.affine:
            module.bias.data += 2
    images, labels = write_data(folder / "data", shape)
    start = copy.deepcopy(net.state_dict())
    exact = trained(net, images, labels, rate, torch.float64)
    theirs = distance(trained(net, images, labels, rate, torch.float32), exact, start)

    # The example's batch is 3 for the most part, and once each 1 and dynamic.
    ours: list[float] = []
    for layout, flags in LAYOUTS.items():
        if not ours or name in HAND_WRITTEN:
            example = torch.zeros(1 if layout == "data" and name != "sequential" else 3, *shape)
            export(copy.deepcopy(net), example, folder / "net.pt2", dynamic=layout == "sharded")
        out = folder / f"{name}-{seed}-{layout}"
        settings = f"--batch {BATCH} --steps {STEPS} --lr {rate} --weight-decay {DECAY} {flags} {FIXED}"
        files = ["--model", folder / "net.pt2", "--data", folder / "data", "--out", out]
        summary = run(command, *files, *settings.split())
        if "error" in summary:
            print(f"{name:14}{layout}: {summary['error']['message']}  FAILED")
            return False
        weights = load_file(out / "model.safetensors")
        copy.deepcopy(net).load_state_dict(weights)
        ours.append(distance(weights, exact, start))
    passed = theirs < TELLING and all(one <= SLACK * theirs for one in ours)
    print(
        f"{name:14}{theirs:10.1e}"
        + "".join(f"{one:10.1e}" for one in ours)
        + f"  seed {seed} {'agrees' if passed else 'differs'}"
    )
    return passed


def export_fixture(net: nn.Module, batch: int, name: str, dynamic: bool = False) -> None:
    """Compressed, which makes it a tenth of the size."""
    with tempfile.TemporaryDirectory() as folder:
        export(net, torch.zeros(batch, *own.SHAPE), Path(folder, name), dynamic)
        with ZipFile(Path(folder, name)) as plain, ZipFile(FIXTURES / name, "w", ZIP_DEFLATED) as packed:
            for entry in plain.namelist():
                packed.writestr(entry, plain.read(entry))


def record() -> None:
    """Writes the archives of the quick tests, with their data and what fp64 makes of them."""
    FIXTURES.mkdir(exist_ok=True)
    images, labels = write_data(FIXTURES / "data", own.SHAPE)
    Image.fromarray(images[0]).save(FIXTURES / "picture.png")
    for name, make in HAND_WRITTEN.items():
        net = prepared(make)
        export_fixture(copy.deepcopy(net), 3, f"{name}.pt2", dynamic=name == "attention")
        exact = trained(net, images, labels, SMALL_RATE, torch.float64)
        both = {f"before.{key}": net.state_dict()[key].clone() for key in exact}
        both |= {f"after.{key}": value.float() for key, value in exact.items()}
        net.load_state_dict(exact)
        output = net.eval()(normalized(images[:1], torch.float32))
        both["probabilities"] = (output[0] if isinstance(output, tuple) else output).softmax(-1).detach()
        save_file(both, FIXTURES / f"{name}.safetensors")
    export_fixture(prepared(own.sequential).eval(), 1, "sequential-eval.pt2")
    for name, make in OTHERS.items():
        torch.manual_seed(0)
        export_fixture(make(), 3, f"{name}.pt2")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="only these, as plan:NAME or train:NAME begin"
    )
    parser.add_argument("--dpdemo", default=str(ROOT / "build/dpdemo"), help="the program to check")
    parser.add_argument("--backend", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--record", action="store_true", help=f"write {FIXTURES.relative_to(ROOT)}")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for outputs in (models.GoogLeNetOutputs, models.InceptionOutputs):  # or they cannot be saved
        _pytree._register_namedtuple(outputs, serialized_type_name=outputs.__name__)
    if options.record:
        record()
        return 0

    def chosen(kind: str, makers: dict[str, Maker]) -> list[tuple[str, Maker]]:
        return [item for item in makers.items() if f"{kind}:{item[0]}".startswith(tuple(options.names) or "")]

    planned: dict[str, Maker] = {name: partial(models.get_model, name) for name in TORCHVISION + REFUSED}
    planned |= {f"timm:{name}": partial(timm.create_model, name) for name in TIMM}
    with tempfile.TemporaryDirectory() as scratch:
        print(f"PyTorch {torch.__version__}. Parameters by its count and by dpdemo's:")
        results = [check_plan([options.dpdemo], *item, Path(scratch)) for item in chosen("plan", planned)]
        print(
            "Distance from fp64:\n" + " " * 14 + "".join(f"{column:>10}" for column in ["PyTorch", *LAYOUTS])
        )
        command = [options.dpdemo, "--backend", options.backend]
        for item in chosen("train", HAND_WRITTEN | FAMILIES):
            results.append(any(check_training(command, *item, Path(scratch), seed) for seed in SEEDS))
    print(f"{sum(results)} of {len(results)} networks agree.")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
