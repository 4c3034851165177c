import contextlib
import os
import tempfile
import unittest
from pathlib import Path

import dpdemo

PHOTO = Path(__file__).parents[1] / "data/fixtures/colour/rgb.jpg"
QUICK = {"backend": "cpu", "data": "shapes", "steps": 2, "batch": 8, "cores": 1, "verbose": False}


class InScratchFolder(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(scratch.name)

    @contextlib.contextmanager
    def assert_fails(self, kind, pattern):
        with self.assertRaisesRegex(dpdemo.Error, pattern) as caught:
            yield
        self.assertEqual(caught.exception.kind, kind)
