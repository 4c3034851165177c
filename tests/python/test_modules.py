"""The package with PyTorch's modules."""

import collections
import copy
import warnings
from pathlib import Path

import numpy
import torch
from PIL import Image
from support import QUICK, InScratchFolder
from torch import nn

import dpdemo

EXAMPLE = torch.zeros(1, 1, 28, 28)


class Small(nn.Module):
    def __init__(self, classes=10, width=8):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, width, 3, stride=2), nn.BatchNorm2d(width), nn.SiLU())
        self.mix = nn.Conv2d(width, width, 3, groups=width)
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.mix(self.stem(x)).mean((2, 3)))


class Branching(Small):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


def same(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


class Planning(InScratchFolder):
    def test_every_form_of_a_network_gives_one_plan(self):
        module = Small()
        plan = dpdemo.plan(module, EXAMPLE, card="t4")
        self.assertEqual(plan.parameters, sum(parameter.numel() for parameter in module.parameters()))
        self.assertIn("Small", str(plan))
        program = torch.export.export(module, (torch.zeros(5, 1, 28, 28),))
        torch.export.save(program, "small.pt2")
        for arguments in [
            (module, (7, 1, 28, 28)),
            (Small().half().eval(), (EXAMPLE.half(),)),
            (nn.DataParallel(module), EXAMPLE),
            (program,),
            (Path("small.pt2"),),
        ]:
            self.assertEqual(dpdemo.plan(*arguments, card="t4").devices, plan.devices)

    def test_outputs_may_be_a_named_tuple(self):
        outputs = collections.namedtuple("Outputs", "logits aside")

        class Auxiliary(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.aside, self.fc = torch.nn.Linear(12, 3), torch.nn.Linear(12, 5)

            def forward(self, x):
                return outputs(aside=self.aside(x.flatten(1)), logits=self.fc(x.flatten(1)))

        plan = dpdemo.plan(Auxiliary(), (1, 3, 2, 2))
        self.assertEqual(plan.parameters, 13 * 8)
        self.assertIn("auxiliary output", str(plan))

    def test_what_cannot_be_exported_is_bad_input(self):
        with self.assert_fails("input", "needs one example"):
            dpdemo.plan(Small())
        with self.assert_fails("input", r"cannot export Small for an input of \(1, 3, 28, 28\)"):
            dpdemo.plan(Small(), (1, 3, 28, 28))
        with self.assert_fails("input", "cannot export Branching"):
            dpdemo.plan(Branching(), EXAMPLE)
        with self.assert_fails("input", "only with a torch.nn.Module"):
            dpdemo.plan("cnn", EXAMPLE)


class Weights(InScratchFolder):
    def assert_predicts_as(self, run, module):
        pixels = numpy.random.default_rng(0).integers(0, 256, (28, 28), dtype=numpy.uint8)
        Image.fromarray(pixels).save("noise.png")
        dpdemo.predict(run, "noise.png", logits="logits.npy", backend="cpu", precision="fp32")
        expected = module.eval()(torch.tensor(pixels).view(EXAMPLE.shape) / 127.5 - 1)
        torch.testing.assert_close(torch.tensor(numpy.load("logits.npy")), expected, rtol=0, atol=3e-7)

    def test_only_load_into_changes_the_module(self):
        module = Small().eval()
        module.mix.requires_grad_(False)
        before = copy.deepcopy(module)
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            run = dpdemo.train(module, EXAMPLE, **QUICK)
            self.assertTrue(same(module, before) and not module.training)
            self.assertIs(run.load_into(module), module)
        self.assertTrue(same(module.mix, before.mix))
        self.assertFalse(same(module.stem, before.stem))
        self.assert_predicts_as(run, module)

    def test_last_layer_follows_the_datas_classes(self):
        module = Small(classes=1000)
        run = dpdemo.train(module, EXAMPLE, **QUICK)
        run = dpdemo.train(resume=run, steps=3, verbose=False)  # the archive is gone by now
        with self.assertWarnsRegex(UserWarning, "from 1000 classes to the data's 10"):
            run.load_into(module)
        self.assertEqual(module.head.out_features, 10)
        self.assert_predicts_as(run, module)

    def test_another_module_is_refused_and_left_alone(self):
        run = dpdemo.train(Small(), EXAMPLE, **QUICK)
        for other, message in [
            (Small(width=16), "in the run, but"),
            (nn.Linear(8, 10), "The run lacks weight"),
        ]:
            before = copy.deepcopy(other)
            with self.assert_fails("input", message):
                run.load_into(other)
            self.assertTrue(same(other, before))
