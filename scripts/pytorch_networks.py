"""Small networks in the styles in which people write them, for check_imports.py. All take [N,3,16,20]."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SHAPE = (3, 16, 20)
CLASSES = 10


def sequential() -> nn.Module:
    """A stack of stock layers, with most of their settings."""
    return nn.Sequential(
        nn.Conv2d(3, 8, (2, 3), padding="same"),
        nn.BatchNorm2d(8, momentum=0.3),
        nn.Hardswish(),
        nn.Conv2d(8, 12, 3, padding=2, dilation=2, groups=4, padding_mode="reflect"),
        nn.GroupNorm(3, 12),
        nn.PReLU(12),
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.ConvTranspose2d(12, 8, 3, stride=2, padding=1, output_padding=1, groups=2),
        nn.InstanceNorm2d(8, affine=True),
        nn.ELU(),
        nn.AvgPool2d(3, (2, 3), padding=1, count_include_pad=False),
        nn.PixelShuffle(2),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.Conv2d(2, 6, 3, stride=(2, 1), bias=False),
        nn.BatchNorm2d(6, affine=False, eps=1e-3),
        nn.Mish(),
        nn.AdaptiveAvgPool2d((3, 4)),
        nn.Flatten(),
        nn.Linear(72, 16, bias=False),
        nn.BatchNorm1d(16),
        nn.LeakyReLU(0.2),
        nn.Linear(16, CLASSES),
        nn.LogSoftmax(1),
    )


class Functional(nn.Module):
    """Functional calls, views and arithmetic, with a block that is used twice and a layer that is frozen."""

    mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.1, 0.2, 0.3]).view(1, 3, 1, 1), persistent=False)
        self.stem = nn.Conv2d(3, 8, 3, padding=1).requires_grad_(False)
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.again = self.block
        self.gate = nn.Linear(8, 8)
        self.where = nn.Conv2d(2, 1, 3, padding=1)
        self.gain = nn.Parameter(torch.ones(8, 1, 1))
        self.unused = nn.Linear(2, 2)
        self.aside = nn.Linear(8, CLASSES)
        self.fc = nn.Linear(8 * 4 * 5 + 4, CLASSES)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.stem((x - self.mean) / torch.tensor([1.0, 0.5, 2.0])[:, None, None])
        x = x + F.relu(self.block(x))
        x = F.avg_pool2d(torch.tanh(self.again(x)), 2)
        x = x * torch.sigmoid(self.gate(x.mean((2, 3)))).view(x.size(0), -1, 1, 1)
        x = x * self.where(torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1)).sigmoid()
        a, b = x.chunk(2, dim=1)
        x = torch.cat([a * F.silu(b), 1 - 0.5 * b], 1)
        x = x.view(x.size(0), 2, 4, 8, 10).transpose(1, 2).reshape(x.shape)
        x = self.gain * (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True) + 1e-2).sqrt()
        aside = self.aside(x.amax((2, 3)))
        x = F.interpolate(F.pad(x, (1, 2, -1, 0), value=0.5), size=(8, 10))[:, :, ::2, 1::2]
        rows = F.normalize(x.flip(2).sum((1, 3)), dim=1)
        return self.fc(torch.cat([x.reshape(x.size(0), -1), rows], 1)), aside


class Attention(nn.Module):
    """A transformer that is written out, then PyTorch's own layer, then the token mixing of an MLP-Mixer."""

    def __init__(self, width: int = 16, heads: int = 2) -> None:
        super().__init__()
        self.heads = heads
        self.patches = nn.Conv2d(3, width, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.places = nn.Parameter(torch.randn(1, 21, width))
        self.bias = nn.Parameter(torch.randn(heads, 21, 21))
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Parameter(torch.randn(width, width) / 4)
        self.stock = nn.TransformerEncoderLayer(width, heads, 24, dropout=0, activation="gelu")
        self.pool = nn.MultiheadAttention(width, heads, batch_first=True)
        self.mix = nn.Conv1d(21, 3, 3, padding=1)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.repeat(x.shape[0], 1, 1), x], 1) + self.places
        n, tokens, width = x.shape
        q, k, v = (
            self.qkv(self.norm(x)).reshape(n, tokens, 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind(0)
        )
        weights = (q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5 + self.bias).softmax(-1)
        x = x + (weights @ v).transpose(1, 2).reshape(n, tokens, width) @ self.out
        x = self.stock(x.transpose(0, 1)).transpose(0, 1)
        likeness = torch.einsum("nic, njc -> jni", x, x[:, 1:5]).div(8).softmax(0)
        x = x + torch.einsum("jni,jc->nic", likeness, self.out[:4]) - x.amin(2, keepdim=True)
        first = self.pool(x[:, :1], x, x)[0][:, 0]
        return self.head(first + F.gelu(self.mix(x), approximate="tanh").mean(1))


class Corners(nn.Module):
    """Tensors that are made in the batch's size, ties, and gradients that are easy to get wrong."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(5, 4, 3, padding=1)
        self.rows = nn.Parameter(torch.randn(16, 1))
        self.columns = nn.Parameter(torch.randn(20))
        self.gate = nn.Parameter(torch.tensor([0, 1, 0.5, 2]).view(4, 1, 1))
        self.power = nn.Parameter(torch.tensor([3.0]))
        self.query = nn.Parameter(torch.randn(2, 1, 4))
        self.pool = nn.MultiheadAttention(4, 2)
        self.cell = nn.Linear(4, 4)
        self.fc = nn.Conv2d(40, CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        n = len(x)
        places = torch.cat([self.rows.expand(n, 1, 16, 20), self.columns.expand(n, 1, 16, 20)], 1)
        x = self.conv(torch.cat([x, places], 1))
        gated = torch.maximum(x * self.gate.clamp(0, 1), torch.full_like(x, -1e9))
        state = x.new_zeros(n, 4)
        for read in self.pool(self.query.repeat(1, n, 1), *[x.flatten(2).permute(2, 0, 1)] * 2)[0]:
            state = torch.tanh(read + self.cell(state))
        features = [
            state,
            (x.sigmoid() * self.gate.clamp(max=0).abs().add(torch.tensor([0.0, 1, 1, 1]).view(4, 1, 1))).std(
                (2, 3)
            ),
            torch.maximum(gated, x).mean((2, 3)),
            x.sigmoid().pow(self.power).mean((2, 3)).pow(1 / self.power),
            F.max_pool2d(x, x.shape[2:]).flatten(1),
            F.adaptive_max_pool2d(x, (5, 1)).flatten(1),
        ]
        return self.fc(torch.cat(features, 1)[..., None, None]).squeeze()


class Stale(nn.Module):
    """It changes a tensor through a view of it, which dpdemo refuses."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        x[:, :2].flatten(2).mul_(2)
        return x.mean((2, 3))


class UNet(nn.Module):
    """Not a classifier: it gives two numbers for each pixel."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())

        self.down = nn.ModuleList([block(3, 4), block(4, 8), block(8, 8)])
        self.grow = nn.ConvTranspose2d(8, 8, 2, stride=2)
        self.up = nn.ModuleList([block(16, 4), block(8, 4)])
        self.out = nn.Conv2d(4, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        top = self.down[0](x)
        middle = self.down[1](F.max_pool2d(top, 2))
        x = self.up[0](torch.cat([middle, self.grow(self.down[2](F.max_pool2d(middle, 2)))], 1))
        x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        return self.out(self.up[1](torch.cat([top, x], 1)))


def noisy() -> nn.Module:
    """Every kind of randomness, which cannot be compared with PyTorch's draws."""
    from torchvision.ops import StochasticDepth

    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2),
        nn.Dropout2d(0.25),
        nn.Conv2d(8, 8, 3, stride=2),
        StochasticDepth(0.25, "row"),
        nn.Flatten(),
        nn.Dropout(0.25, inplace=True),
        nn.Linear(96, CLASSES),
    )


class Unsupported(nn.Module):
    """Two operators that dpdemo lacks, in two places."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Softshrink(), nn.AdaptiveAvgPool2d(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.features(x).flatten(1).cumsum(1)
