"""A small StyleGAN2 in PyTorch, written from the paper, and a record of what autograd makes of it in fp64.

Run this file to write tests/train/stylegan2_record.json, or with --check to compare with it. It shares no
formulation with models/stylegan2.cpp: every sample gets its own modulated and demodulated weights, the
resampling is a grouped convolution, and the minibatch deviation is a channel like the others. Only the
random numbers are dpdemo's, so that both see the same latents and noise.
"""

import json
import math
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from pytorch_reference import Weights, scramble, uniform
from torch import Tensor
from torch.nn import functional

RECORD = Path(__file__).resolve().parent.parent / "tests/train/stylegan2_record.json"
SIDE, WIDTH, BATCH, STEPS = 32, 8, 8, 5
SIDES = [4, 8, 16, 32]
STYLES = 2 * len(SIDES)
GAMMA, RATE, HALF_LIFE = 10, 0.002, 16


def shapes() -> dict[str, tuple[int, ...]]:
    found: dict[str, tuple[int, ...]] = {"generator.synthesis.b4.const": (1, WIDTH, 4, 4)}

    def layer(name: str, *shape: int) -> None:
        found[f"{name}.weight"], found[f"{name}.bias"] = shape, shape[:1]

    for depth in range(8):
        layer(f"generator.mapping.fc{depth}", WIDTH, WIDTH)
    for side in SIDES:
        for name in ["conv0", "conv1", "torgb"][side == 4 :]:
            at = f"generator.synthesis.b{side}.{name}"
            layer(f"{at}.affine", WIDTH, WIDTH)
            layer(at, *((3, WIDTH, 1, 1) if name == "torgb" else (WIDTH, WIDTH, 3, 3)))
            if name != "torgb":
                found[f"{at}.noise_strength"] = (1,)
    layer(f"discriminator.b{SIDE}.fromrgb", WIDTH, 3, 1, 1)
    for side in SIDES[1:]:
        layer(f"discriminator.b{side}.conv0", WIDTH, WIDTH, 3, 3)
        layer(f"discriminator.b{side}.conv1", WIDTH, WIDTH, 3, 3)
        found[f"discriminator.b{side}.skip.weight"] = (WIDTH, WIDTH, 1, 1)
    layer("discriminator.b4.conv", WIDTH, WIDTH, 3, 3)
    found["discriminator.b4.conv.deviation_weight"] = (WIDTH, 1, 3, 3)
    layer("discriminator.b4.fc", WIDTH, 16 * WIDTH)
    layer("discriminator.b4.out", 1, WIDTH)
    return found | {"generator.mapping.mean_w": (WIDTH,), "generator.mean_path_length": (1,)}


def starting_weights() -> Weights:
    """Nothing starts at 0, not even the noise's strength, so that every path carries a gradient."""
    weights = {}
    for name, shape in shapes().items():
        spread = (1.75 if len(shape) > 1 else 0.25) * (100 if ".mapping.fc" in name else 1)
        values = spread * (2 * uniform(0, name, math.prod(shape)) - 1) + name.endswith("affine.bias")
        weights[name] = torch.from_numpy(values.astype(np.float32)).double().reshape(shape).requires_grad_()
    return weights


def bits(key: np.ndarray | int, counter: np.ndarray | int) -> np.ndarray:
    first, second = (np.atleast_1d(np.asarray(x, dtype=np.uint64)) for x in (key, counter))
    return scramble(scramble(first) ^ second)


class Dice:
    """The numbers that op::Random draws in one phase of a step, in the same order."""

    def __init__(self, step: int, phase: int, images: int = BATCH) -> None:
        self.keys = bits(bits(bits(0, 2), step * BATCH + np.arange(images)), 0)
        self.phase, self.draws = phase, 0

    def hashes(self, count: int) -> np.ndarray:
        self.draws += 1
        return bits(bits(self.keys, bits(self.phase, self.draws - 1))[:, None], np.arange(count)[None])

    def uniform(self) -> Tensor:
        return torch.from_numpy((self.hashes(1) >> np.uint64(40)) / 2**24)

    def normal(self, *shape: int) -> Tensor:
        pairs = self.hashes(math.prod(shape) // 2)
        radius = np.sqrt(-2 * np.log(((pairs >> np.uint64(40)) + 1) / 2**24))
        angle = 2 * math.pi * (pairs & np.uint64(0xFFFFFF)) / 2**24
        values = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1)
        return torch.from_numpy(values).reshape(-1, *shape)

    def images(self, side: int, channels: int) -> Tensor:
        return self.normal(side, side, channels).permute(0, 3, 1, 2)


def equalised(weight: Tensor) -> Tensor:
    return weight / math.sqrt(weight[0].numel())


def activate(x: Tensor) -> Tensor:
    return functional.leaky_relu(x, 0.2) * math.sqrt(2)


def dense(p: Weights, name: str, x: Tensor, rate: float = 1) -> Tensor:
    return functional.linear(x, equalised(p[f"{name}.weight"]) * rate, p[f"{name}.bias"] * rate)


def blur(x: Tensor, before: int, after: int) -> Tensor:
    taps = torch.tensor([1, 3, 3, 1], dtype=x.dtype) / 8
    kernel = torch.outer(taps, taps).expand(x.shape[1], 1, 4, 4)
    return functional.conv2d(functional.pad(x, [before, after] * 2), kernel, groups=x.shape[1])


def upsample(x: Tensor) -> Tensor:
    return 4 * blur(torch.kron(x.contiguous(), torch.tensor([[1, 0], [0, 0]], dtype=x.dtype)), 2, 1)


def modulated_conv(p: Weights, name: str, x: Tensor, w: Tensor) -> Tensor:
    up, weight = name.endswith("conv0"), p[f"{name}.weight"]
    weight = equalised(
        weight.transpose(0, 1) if up else weight
    )  # a transposed convolution's is [in, out, ...]
    results = []
    for image, style in zip(x.split(1), dense(p, f"{name}.affine", w), strict=True):
        own = weight * style[None, :, None, None]  # equation 1
        if not name.endswith("torgb"):
            own = own / torch.sqrt(own.square().sum([1, 2, 3], keepdim=True) + 1e-8)  # equation 3
        if up:
            results.append(4 * blur(functional.conv_transpose2d(image, own.transpose(0, 1), stride=2), 1, 1))
        else:
            results.append(functional.conv2d(image, own, padding="same"))
    return torch.cat(results) + p[f"{name}.bias"][:, None, None]


def mapping(p: Weights, z: Tensor) -> Tensor:
    x = z / torch.sqrt(z.square().mean(1, keepdim=True) + 1e-8)
    for depth in range(8):
        x = activate(dense(p, f"generator.mapping.fc{depth}", x, 0.01))
    return x


def generate(p: Weights, dice: Dice) -> tuple[Tensor, Tensor]:
    """The images, and their styles [N, STYLES, WIDTH]. The first style is never mixed."""
    first, second = mapping(p, dice.normal(WIDTH)), mapping(p, dice.normal(WIDTH))
    crossover = (1 - dice.uniform()) / 0.9 * (STYLES - 1)  # past the last style one time in ten
    styles = torch.where((torch.arange(STYLES) > crossover)[..., None], second[:, None], first[:, None])

    x = p["generator.synthesis.b4.const"].expand(len(styles), -1, -1, -1)
    images = torch.zeros(len(styles), 3, 2, 2, dtype=x.dtype)
    index = 0
    for side in SIDES:
        block = f"generator.synthesis.b{side}"
        for name in [f"{block}.conv0", f"{block}.conv1"][side == 4 :]:
            noise = dice.images(side, 1) * p[f"{name}.noise_strength"]
            x = activate(modulated_conv(p, name, x, styles[:, index]) + noise)
            index += 1
        images = upsample(images) + modulated_conv(p, f"{block}.torgb", x, styles[:, index])
    return images, styles


def discriminate(p: Weights, x: Tensor) -> Tensor:
    def conv(name: str, x: Tensor, stride: int = 1, padding: int = 0) -> Tensor:
        name = f"discriminator.{name}"
        weight = p[f"{name}.weight"]
        if f"{name}.deviation_weight" in p:
            weight = torch.cat([weight, p[f"{name}.deviation_weight"]], 1)
        return functional.conv2d(x, equalised(weight), p.get(f"{name}.bias"), stride, padding)

    x = activate(conv(f"b{SIDE}.fromrgb", x))
    for side in reversed(SIDES[1:]):
        y = activate(conv(f"b{side}.conv0", x, padding=1))
        y = activate(conv(f"b{side}.conv1", blur(y, 2, 2), stride=2))
        x = (y + conv(f"b{side}.skip", blur(x, 1, 1), stride=2)) / math.sqrt(2)
    deviations = [
        torch.sqrt(group.var(0, correction=0) + 1e-8).mean().expand(4, 1, 4, 4) for group in x.split(4)
    ]
    x = activate(conv("b4.conv", torch.cat([x, torch.cat(deviations)], 1), padding=1))
    return dense(p, "discriminator.b4.out", activate(dense(p, "discriminator.b4.fc", x.flatten(1))))


def reals(step: int) -> Tensor:
    pixels = np.floor(256 * uniform(0, "images", STEPS * BATCH * SIDE * SIDE * 3))
    return torch.from_numpy(pixels / 127.5 - 1).reshape(STEPS, BATCH, SIDE, SIDE, 3)[step].permute(0, 3, 1, 2)


# Each loss also gives the running means that it moves: their names, targets and momenta.
Moves = list[tuple[str, Tensor, float]]


def generator_loss(p: Weights, step: int) -> tuple[Tensor, Moves]:
    images, styles = generate(p, Dice(step, 0))
    moves = [("generator.mapping.mean_w", styles[:, 0].mean(0), 0.005)]
    return functional.softplus(-discriminate(p, images)).mean(), moves


def path_length_loss(p: Weights, step: int) -> tuple[Tensor, Moves]:
    dice = Dice(step, 1, BATCH // 2)
    images, styles = generate(p, dice)
    (slopes,) = torch.autograd.grad((images * dice.images(SIDE, 3)).sum() / SIDE, styles, create_graph=True)
    lengths = slopes.square().sum(2).mean(1).sqrt()
    penalty = (lengths - p["generator.mean_path_length"].detach()).square().mean()
    return 4 * 2 * penalty, [("generator.mean_path_length", lengths.mean(), 0.01)]


def discriminator_loss(p: Weights, step: int) -> tuple[Tensor, Moves]:
    fake, real = discriminate(p, generate(p, Dice(step, 2))[0].detach()), discriminate(p, reals(step))
    return (functional.softplus(fake) + functional.softplus(-real)).mean(), []


def r1_loss(p: Weights, step: int) -> tuple[Tensor, Moves]:
    images = reals(step).requires_grad_()
    (slopes,) = torch.autograd.grad(discriminate(p, images).sum(), images, create_graph=True)
    return 16 * GAMMA / 2 * slopes.square().sum([1, 2, 3]).mean(), []


LOSSES: dict[str, tuple[Callable[[Weights, int], tuple[Tensor, Moves]], str, int]] = {
    "generator": (generator_loss, "generator", 1),
    "path_length": (path_length_loss, "generator", 4),
    "discriminator": (discriminator_loss, "discriminator", 1),
    "r1": (r1_loss, "discriminator", 16),
}


def parameters(p: Weights, network: str) -> Weights:
    return {name: value for name, value in p.items() if name.startswith(network) and ".mean_" not in name}


def gradients(loss: Tensor, own: Weights) -> Weights:
    return dict(zip(own, torch.autograd.grad(loss, list(own.values()), materialize_grads=True), strict=True))


def train() -> Weights:
    """How far a few steps move every tensor, the averaged generator's too."""
    start, p = starting_weights(), starting_weights()
    average = {name: value.detach().clone() for name, value in parameters(p, "generator").items()}
    optimizers = {
        network: torch.optim.Adam(parameters(p, network).values(), RATE * lazy, (0.0, 0.99**lazy))
        for network, lazy in [("generator", 4 / 5), ("discriminator", 16 / 17)]
    }
    for step in range(STEPS):
        for kind, (compute, network, every) in LOSSES.items():
            if step % every != 0:
                continue
            loss, moves = compute(p, step)
            for name, gradient in gradients(loss, parameters(p, network)).items():
                p[name].grad = gradient
            optimizers[network].step()
            with torch.no_grad():
                for name, target, momentum in moves:
                    p[name].lerp_(target, momentum)
                for name in average if kind == "generator" else []:
                    average[name].lerp_(p[name], 1 - 0.5 ** (BATCH / HALF_LIFE))
    moved = {name: value - start[name] for name, value in p.items()}
    return moved | {f"average.{name}": value - start[name] for name, value in average.items()}


def summary(tensors: Weights) -> dict[str, list[float]]:
    """Each tensor's length, and its sum with random signs, which an error of length e moves by about e."""
    found = {}
    for name, tensor in tensors.items():
        values = tensor.detach().flatten().numpy()
        signs = np.where(uniform(0, f"signs of {name}", len(values)) < 0.5, -1, 1)
        found[name] = [float(f"{x:.8g}") for x in (math.sqrt(values @ values), signs @ values)]
    return found


def record() -> dict[str, dict[str, list[float]]]:
    p = starting_weights()
    found = {"training": summary(train())}
    for kind, (compute, network, _) in LOSSES.items():
        loss = compute(p, 0)[0]
        found[kind] = summary(gradients(loss, parameters(p, network)) | {"loss": loss})
    return found


def main() -> int:
    found = record()
    if "--check" not in sys.argv:
        RECORD.write_text(json.dumps(found).replace("], ", "],\n").replace("}, ", "},\n\n") + "\n")
        return 0
    stored = json.loads(RECORD.read_text())
    for part, tensors in found.items():
        for name, pair in tensors.items():
            np.testing.assert_allclose(
                stored[part][name], pair, atol=1e-6 * pair[0], err_msg=f"{part}: {name}"
            )
    print(f"PyTorch {torch.__version__} gives the StyleGAN2 record that the tests hold.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
