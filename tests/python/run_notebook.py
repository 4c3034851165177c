"""Executes the notebook in the current folder, where scripts/checks/wheel has put the wheel."""

import os
import re
import signal
import threading
import time
import unittest
from pathlib import Path

import nbformat
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples"
LONG_RUN = """
try:
    dpdemo.train(data="shapes", steps=10**6, checkpoint_every=5, out="stopped")
except dpdemo.Interrupted as stop:
    print(stop)
"""


def press_stop_once_it_trains(client):
    while not any(Path("stopped/checkpoints").glob("step-*")):
        time.sleep(0.1)
    # As Jupyter does, to the kernel's whole process group.
    os.killpg(client.km.provisioner.pgid, signal.SIGINT)


class Notebook(unittest.TestCase):
    def test_your_network(self):
        notebook = nbformat.read(EXAMPLES / "your_network.ipynb", as_version=4)
        notebook.cells.append(nbformat.v4.new_code_cell(LONG_RUN))
        client = NotebookClient(notebook, timeout=600)
        threading.Thread(target=press_stop_once_it_trains, args=[client], daemon=True).start()
        client.execute()

        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        pages = [output.data["text/html"] for output in outputs if "text/html" in output.get("data", {})]
        text = "".join(output.get("text", "") for output in outputs)
        print(text)
        reports = [page for page in pages if page.startswith("<iframe") and "&lt;svg" in page]
        self.assertEqual(len(reports), 2, "the plan and the run each show a report with charts")
        # A bar is one output, which each update replaces.
        bars = [page for page in pages if page.startswith("<progress")]
        self.assertEqual(len(bars), 2)
        self.assertIn('value="300" max="300"', bars[0])
        self.assertNotIn("\x1b[K", text)
        self.assertGreater(float(re.search(r"^accuracy: (.*)%", text, re.MULTILINE)[1]), 80)
        self.assertRegex(text, r"interrupted after step (\d+) .*\nThe checkpoint of step \1 is saved")


if __name__ == "__main__":
    unittest.main()
