"""The package with names and paths, which need no PyTorch."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from support import PHOTO, QUICK, InScratchFolder

import dpdemo

LONG_RUN = "dpdemo.train(backend='cpu', data='shapes', steps=4000, batch=8, cores=1, out='my run')"


def command(*words):
    return subprocess.run([sys.executable, "-m", "dpdemo", *words], capture_output=True, text=True)


class Studies(InScratchFolder):
    def test_plan_is_the_commands_json_for_the_networks_own_input(self):
        plan = dpdemo.plan("resnet18", card="rtx3090", batch=64, micro_batch=32, recompute=True, gpus=None)
        self.assertEqual(os.listdir(), [])
        words = (
            "plan --model resnet18 --data synthetic --card rtx3090 --batch 64 --micro-batch 32 --recompute"
        )
        self.assertEqual(plan, json.loads(command(*words.split(), "--json").stdout))
        self.assertEqual(plan.parameters, 11_689_512)
        self.assertGreater(plan.devices[0].planned_bytes, 0)

    def test_data_that_is_named_is_kept(self):
        Path("job.toml").write_text('data = "shapes"\n')
        own = dpdemo.plan("resnet18", card="t4").parameters
        named = dpdemo.plan("resnet18", card="t4", data="shapes").parameters
        self.assertLess(named, own)
        self.assertEqual(dpdemo.plan("resnet18", card="t4", config="job.toml").parameters, named)

    def test_result_shows_itself_and_can_be_pickled(self):
        plan = pickle.loads(pickle.dumps(dpdemo.plan(card="t4")))
        self.assertIn("468,010 parameters", str(plan))
        self.assertNotIn("Report:", str(plan))
        self.assertRegex(plan._repr_html_(), "(?s)^<iframe sandbox .*&lt;svg")
        self.assertRaisesRegex(AttributeError, "The keys are: .*fits", getattr, plan, "fit")

    def test_other_studies_take_lists_and_comparisons(self):
        rows = dpdemo.oom("resnet18", card="t4", compare={"precision": ["fp32", "fp16"]}).comparison
        self.assertLess(rows[0].max_batch, rows[1].max_batch)
        for result in dpdemo.cards(), dpdemo.scale(card="t4", gpus=[1, 2]):
            self.assertEqual(result.basis, "estimated")
            self.assertIn("<iframe", result._repr_html_())
        self.assertEqual(os.listdir(), [])

    def test_ignored_flag_is_a_warning_at_the_callers_line(self):
        with self.assertWarnsRegex(UserWarning, "--lr is ignored") as caught:
            dpdemo.plan(card="t4", lr=0.1)
        self.assertEqual(caught.filename, __file__)


class Failures(InScratchFolder):
    def test_kinds(self):
        with self.assert_fails("input", "Did you mean --batch"):
            dpdemo.plan(bach=3)
        with self.assert_fails("input", "batch"):
            dpdemo.plan(batch="--help")
        with self.assert_fails("input", "empty"):
            dpdemo.plan(card=[])
        with self.assert_fails("input", "must be a torch.nn.Module"):
            dpdemo.plan(42)
        with self.assert_fails("out_of_memory", "out of memory"):
            dpdemo.train(**QUICK, memory="1MiB")
        self.assertEqual(command("plan", "--bach", "3").returncode, 2)

    def test_program_that_is_missing_or_dies(self):
        with mock.patch.dict(os.environ, DPDEMO_PROGRAM="program"):
            with self.assert_fails("internal", "there is no program"):
                dpdemo.plan()
            Path("program").write_text("#!/bin/sh\necho last words >&2\nkill -KILL $$\n")
            Path("program").chmod(0o755)
            with self.assert_fails("internal", "(?s)ended by a signal.*last words"):
                dpdemo.plan()


class Training(InScratchFolder):
    def test_run_stands_for_its_folder(self):
        run = dpdemo.train(**QUICK)
        self.assertIn("<iframe", run._repr_html_())
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        shutil.copy(PHOTO, "-a photo.jpg")
        predictions = dpdemo.predict(run, "-a photo.jpg", [PHOTO], top=2, backend="cpu").predictions
        self.assertEqual([len(prediction.top) for prediction in predictions], [2, 2])

    def start_long_run(self, script):
        python = subprocess.Popen(
            [sys.executable, "-c", f"import dpdemo\n{script}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )
        self.addCleanup(python.communicate)
        self.addCleanup(python.kill)
        metrics = Path("my run/metrics.csv")
        while not metrics.exists() or metrics.read_text().count("\n") < 2:
            self.assertIsNone(python.poll())
            time.sleep(0.05)
        return python

    def test_ctrl_c_saves_and_stops(self):
        python = self.start_long_run(f"try: {LONG_RUN}\nexcept KeyboardInterrupt as stop: print(stop.out)")
        os.killpg(python.pid, signal.SIGINT)  # as a terminal does
        self.assertEqual(python.communicate(timeout=60)[0], "my run\n")
        [checkpoint] = Path("my run/checkpoints").iterdir()
        step = int(checkpoint.name.removeprefix("step-"))
        self.assertEqual(
            dpdemo.train(resume="my run", steps=step + 1, verbose=False).resumed_after_step, step
        )

    def test_run_saves_and_ends_when_python_is_killed(self):
        self.start_long_run(LONG_RUN).kill()
        deadline = time.monotonic() + 60  # it learns of it when it next prints
        while not Path("my run/model.safetensors").exists():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
        [checkpoint] = Path("my run/checkpoints").iterdir()
        self.assertLess(int(checkpoint.name.removeprefix("step-")), 4000)
