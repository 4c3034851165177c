"""Finds the dpdemo program and runs it."""

import errno
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

from ._output import Output
from ._results import Error, Interrupted, Record

# The packages of dpdemo[cuda], and where each has its libraries.
NVIDIA_FOLDERS = {
    "nvidia-cuda-runtime": "nvidia/cu13/lib",
    "nvidia-cublas": "nvidia/cu13/lib",
    "nvidia-cudnn-cu13": "nvidia/cudnn/lib",
    "nvidia-nccl-cu13": "nvidia/nccl/lib",
}


def find_program() -> Path:
    """DPDEMO_PROGRAM, or else the package's own program, or else that of the checkout around the package."""
    package = Path(__file__).absolute().parent
    places = [package / "libexec/dpdemo/dpdemo", package.parent.parent / "build/dpdemo"]
    if chosen := os.environ.get("DPDEMO_PROGRAM"):
        places = [Path(chosen).absolute()]
    for place in places:
        if place.is_file():
            return place
    raise Error(
        "internal",
        f"there is no program {places[0]}. Install the package with pip, or set DPDEMO_PROGRAM to a build.",
    )


def environment(program: Path) -> dict[str, str]:
    """Ours, with the libraries of dpdemo[cuda] after any that the user has chosen."""
    module = program.with_name("libdpdemo_cuda.so")
    # A module that was built for another CUDA must keep to the libraries that it was built with.
    if not module.is_file() or b"libcudart.so.13\0" not in module.read_bytes():
        return dict(os.environ)
    folders = [
        str(package.locate_file(folder))
        for name, folder in NVIDIA_FOLDERS.items()
        for package in metadata.distributions(name=name)
    ]
    path = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *dict.fromkeys(folders)]))
    return {**os.environ, "LD_LIBRARY_PATH": path} if path else dict(os.environ)


def run_program(words: list[str], verbose: bool) -> tuple[Record, str]:
    """Returns the program's JSON and its text."""
    program = find_program()
    output = Output(verbose)
    with tempfile.TemporaryFile() as json_file:
        reader, writer = output.open_channel()
        try:
            # In a session of its own, it hears of Ctrl-C from us alone. Told twice, it would not save.
            process = subprocess.Popen(
                ["dpdemo", *words],
                executable=program,
                env=environment(program),
                stdin=subprocess.DEVNULL,
                stdout=json_file,
                stderr=writer,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            os.close(reader)
            kind = "input" if isinstance(error, ValueError) or error.errno == errno.E2BIG else "internal"
            raise Error(kind, f"cannot start {program}: {error}") from error
        finally:
            os.close(writer)
        interrupted = _follow(process, reader, output)
        json_file.seek(0)
        answer = _parse(json_file.read())

    if "error" in answer:
        raise _failure("interrupted" if interrupted else answer.error.kind, answer.error.message)
    if interrupted:
        raise Interrupted("interrupted", "interrupted", answer.get("out"))
    if process.returncode != 0 or not answer:
        code = process.returncode
        ending = f"was ended by a signal ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        raise Error("internal", f"{program} {ending}, and gave no answer.\n{output.text[-2000:]}".strip())
    return answer, output.text


def _follow(process: "subprocess.Popen[bytes]", reader: int, output: Output) -> bool:
    """Passes on the program's text until it has ended, and returns whether the user interrupted it."""
    interrupted = False
    try:
        while True:
            try:
                while chunk := _read(reader):
                    output.add(chunk)
                process.wait()
                return interrupted
            except KeyboardInterrupt:
                interrupted = True
                process.send_signal(signal.SIGINT)
    finally:
        # Whatever else takes us out of here, a run saves and ends.
        process.terminate()
        os.close(reader)
        process.wait()


def _read(reader: int) -> bytes:
    try:
        return os.read(reader, 1 << 16)
    except OSError as error:
        if error.errno != errno.EIO:  # which is how a terminal ends
            raise
        return b""


def _parse(text: bytes) -> Record:
    try:
        answer = json.loads(text, object_hook=Record)
    except ValueError:
        return Record()
    return answer if isinstance(answer, Record) else Record()


def _failure(kind: str, message: str) -> Error:
    if "the CUDA back end cannot be loaded" in message:
        message += "\nFor CUDA 13, installing the wheel as dpdemo[cuda] brings them."
    out = None
    if resume := re.search(r"^The checkpoint of step .*\n +dpdemo --resume ((?s:.+))", message, re.MULTILINE):
        out = shlex.split(resume[1])[0]
        if kind == "interrupted":
            message += f"\n  dpdemo.train(resume={out!r})"
    return (Interrupted if kind == "interrupted" else Error)(kind, message, out)
