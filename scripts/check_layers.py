#!/usr/bin/env python3
"""Compares the layers of network files, mobilenet-v2 and vit-tiny with PyTorch's, torchvision's and timm's.

Each network takes two SGD steps in both programs, and then scores the same images. Needs timm as well as what
check_pytorch.py needs.
"""

import argparse
import copy
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytorch_reference as reference
import timm
import torch
import torchvision
from check_pytorch import ROOT, write_idx
from PIL import Image
from pytorch_reference import Weights
from safetensors.torch import load_file, save_file
from timm.models.vision_transformer import Attention
from torch import nn
from torch.nn import functional

BATCH, STEPS, RATE, CLASSES = 4, 2, 0.05, 4
SLACK = 5  # dpdemo may be this many times as far from fp64 as PyTorch's fp32 is


def module(**children: nn.Module | nn.Parameter) -> nn.Module:
    parent = nn.Module()
    for name, child in children.items():
        setattr(parent, name, child)
    return parent


class EveryLayer(nn.Module):
    """tests/models/every_layer.toml, less its random layers."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 8, (3, 2), padding=(1, 0), bias=False)
        self.gn1 = nn.GroupNorm(2, 8)
        self.block1 = module(
            conv1=nn.Conv2d(8, 16, 1, bias=False),
            bn1=nn.BatchNorm2d(16),
            conv2=nn.Conv2d(16, 16, 3, padding=1, groups=16, bias=False),
            bn2=nn.BatchNorm2d(16),
            se1=torchvision.ops.SqueezeExcitation(16, 4, nn.SiLU, nn.Hardsigmoid),
            conv3=nn.Conv2d(16, 8, 1, bias=False),
        )
        self.concat1 = module(
            branch2=module(conv1=nn.Conv2d(8, 6, 3, padding=(2, 1), dilation=(2, 1), groups=2)),
            branch3=module(deconv1=nn.ConvTranspose2d(8, 4, 3, 2, 1, output_padding=(0, 1), groups=2)),
        )
        self.conv2 = nn.Conv2d(21, 12, 3, (2, 1), 1, bias=False)
        self.norm1 = nn.LayerNorm(12)
        self.tokens1 = module(
            cls_token=nn.Parameter(torch.randn(1, 1, 12)), pos_embed=nn.Parameter(torch.randn(1, 13, 12))
        )
        for index in (2, 4):
            attention = module(norm1=nn.LayerNorm(12), attn1=Attention(12, 3, qkv_bias=True))
            mlp = module(norm1=nn.LayerNorm(12, 1e-3), fc1=nn.Linear(12, 20), fc2=nn.Linear(20, 12))
            self.add_module(f"block{index}", attention)
            self.add_module(f"block{index + 1}", mlp)
        self.fc1 = nn.Linear(24, CLASSES)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.hardswish(self.gn1(self.conv1(functional.pad(x, (0, 3, 1, 2)))))
        block = self.block1
        y = functional.silu(block.bn2(block.conv2(functional.relu6(block.bn1(block.conv1(x))))))
        x = x + block.conv3(block.se1(y))
        blurred = functional.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
        branches = [
            x,
            self.concat1.branch2.conv1(x).sigmoid(),
            self.concat1.branch3.deconv1(functional.max_pool2d(x, 2, ceil_mode=True)),
            functional.interpolate(blurred, scale_factor=2, mode="bilinear")[:, 2:5, 1:12],
        ]
        x = self.conv2(torch.cat(branches, 1)).relu()
        x = functional.avg_pool2d(x, (2, 3), (1, 2), 1, ceil_mode=True)
        x = functional.interpolate(x, scale_factor=(1, 3))
        x = functional.adaptive_avg_pool2d(self.norm1(x.movedim(1, -1)).movedim(-1, 1), (3, 4))
        x = torch.cat([self.tokens1.cls_token.expand(len(x), 1, 12), x.flatten(2).mT], 1)
        x = x + self.tokens1.pos_embed
        for attention, mlp in ((self.block2, self.block3), (self.block4, self.block5)):
            x = x + attention.attn1(attention.norm1(x))
            x = x + mlp.fc2(functional.gelu(mlp.fc1(mlp.norm1(x))))
        return self.fc1(torch.cat([x[:, 0], x.mean(1)], 1))


def train(net: nn.Module, images: np.ndarray, labels: np.ndarray, dtype: torch.dtype) -> Weights:
    net = copy.deepcopy(net).to(dtype)
    optimizer = torch.optim.SGD(net.parameters(), RATE, momentum=0.9)
    batches = reference.normalized(images, dtype).split(BATCH)
    for x, y in zip(batches, torch.from_numpy(labels).long().split(BATCH), strict=True):
        optimizer.zero_grad()
        functional.cross_entropy(net(x), y).backward()
        optimizer.step()
    return {name: value for name, value in net.state_dict().items() if value.is_floating_point()}


def run_dpdemo(
    program: str, model: str, start: Weights, images: np.ndarray, labels: np.ndarray, folder: Path
) -> tuple[Weights, torch.Tensor]:
    """The trained weights, and their logits for the images."""
    write_idx(folder, "train", images, labels)
    save_file(start, folder / "start.safetensors")
    pictures = [f"{index}.png" for index in range(len(images))]
    for name, image in zip(pictures, images, strict=True):
        Image.fromarray(image.squeeze()).save(folder / name)
    training = (
        f"--model {model} --data . --init start.safetensors --out run --batch {BATCH} --steps {STEPS} "
        f"--lr {RATE} --lr-schedule constant --weight-decay 0 --no-baseline --no-shuffle "
        "--augment none --normalize unit"
    )
    for words in (training.split(), ["predict", "run", *pictures, "--logits", "logits.npy"]):
        command = [program, *words, "--backend", "cpu", "--precision", "fp32"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if run.returncode != 0:
            sys.exit(f"{model}: dpdemo failed with exit code {run.returncode}:\n{run.stderr}")
    return load_file(folder / "run/model.safetensors"), torch.from_numpy(np.load(folder / "logits.npy"))


def distance(these: Weights, exact: Weights, start: Weights, matrices: bool) -> float:
    """The worst error against how far a tensor moved. Vectors move little, so they are judged apart."""
    names = [name for name, want in exact.items() if (want.dim() > 1) == matrices]
    errors = [(these[name] - exact[name]).norm() / (exact[name] - start[name]).norm() for name in names]
    return torch.stack(errors).max().item()


def check(program: str, model: str, net: nn.Module, side: int, channels: int, random: bool = False) -> bool:
    """dpdemo cannot draw PyTorch's random numbers, so with dropout only the logits are compared."""
    images = np.random.default_rng(0).integers(0, 256, (STEPS * BATCH, side, side, channels), np.uint8)
    labels = (np.arange(len(images)) % CLASSES).astype(np.uint8)
    for parameter in net.parameters():
        if parameter.dim() == 1:  # with scales of 1 and biases of 0, some have no gradient
            parameter.data += 0.1 * torch.randn_like(parameter)
    start = net.state_dict()
    with tempfile.TemporaryDirectory() as name:
        every_layer = (ROOT / "tests/models/every_layer.toml").read_text()
        Path(name, "every_layer.toml").write_text(
            re.sub(r"probability = [\d.]+", "probability = 0", every_layer)
        )
        weights, logits = run_dpdemo(program, model, start, images, labels, Path(name))

    pairs = {}  # dpdemo's error, and that of PyTorch's fp32
    if not random:
        exact, rounded = (train(net, images, labels, dtype) for dtype in (torch.float64, torch.float32))
        pairs["matrices"] = [distance(these, exact, start, matrices=True) for these in (weights, rounded)]
        pairs["vectors"] = [distance(these, exact, start, matrices=False) for these in (weights, rounded)]
    net.load_state_dict(weights, strict=True)
    with torch.no_grad():
        theirs, truth = (
            net.eval().to(dtype)(reference.normalized(images, dtype))
            for dtype in (torch.float32, torch.float64)
        )
    pairs["logits"] = [((these - truth).norm() / truth.norm()).item() for these in (logits, theirs)]
    passed = all(ours <= SLACK * pytorch for ours, pytorch in pairs.values())
    figures = ", ".join(f"{kind} {ours:.1e} ({pytorch:.1e})" for kind, (ours, pytorch) in pairs.items())
    print(f"{model} at {side} pixels: {figures}  {'ok' if passed else 'FAILED'}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dpdemo", default=str(ROOT / "build/dpdemo"), help="the program to check")
    program = str(Path(parser.parse_args().dpdemo).resolve())
    torch.set_num_threads(1)
    torch.manual_seed(0)

    def vit(**options: int) -> nn.Module:
        return timm.create_model("vit_tiny_patch16_224", num_classes=CLASSES, **options)

    mobilenet = torchvision.models.mobilenet_v2(num_classes=CLASSES)
    # With the statistics that it starts with, every image would fade to the same logits.
    torch.optim.swa_utils.update_bn([2 * torch.rand(16, 3, 64, 64) - 1], mobilenet)

    print("Distance from PyTorch in fp64, for dpdemo and (in brackets) for PyTorch in fp32")
    results = [
        check(program, "every_layer.toml", EveryLayer(), 8, 1),
        check(program, "vit-tiny", vit(img_size=112), 112, 3),
        check(program, "vit-tiny", vit(img_size=28, patch_size=4, in_chans=1), 28, 1),
        check(program, "mobilenet-v2", mobilenet, 64, 3, random=True),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
