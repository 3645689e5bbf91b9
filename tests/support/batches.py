"""Clips, and functions that stand for models. The environment steers them, so that specs stay equal."""

import os
import signal
import time

from sis_datasets import Batched, prepare
from support import data

RATE = 8000


def clips(out, seconds, first=0, name="u", **arguments):
    """An output of clips of these lengths. A clip follows from its number and its length."""
    folder = out.with_name(f"{out.name}-source")
    numbers = range(first, first + len(seconds))
    files = {f"{name}{n:04d}.wav": data.clip(length, RATE, seed=n) for n, length in zip(numbers, seconds)}
    lines = (f'{{"audio_filepath": "{file}", "text": "word {n}"}}\n' for n, file in zip(numbers, files))
    manifest = data.write(folder, {**files, "all.json": "".join(lines)})[-1]
    prepare("nemo", out=out, load_dataset_opts={"data_files": manifest, "split": "train"}, num_proc=1, **arguments)
    return out


def frames(batch):
    """Notes each call's lengths in CALLS. It has the memory for FITS seconds, and is killed past KILLED_PAST."""
    lengths = [len(audio["array"]) for audio in batch["audio"]]
    seconds = max(lengths) * len(lengths) / RATE
    if seconds > float(os.environ.get("FITS", "inf")):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    if seconds > float(os.environ.get("KILLED_PAST", "inf")):
        os.kill(os.getpid(), signal.SIGKILL)
    if int(os.environ.get("PILL", -1)) in lengths:
        raise ValueError("a poison pill")
    with open(os.environ["CALLS"], "a") as file:
        file.write(" ".join(map(str, lengths)) + "\n")
    while "HOLD" in os.environ and len(calls()) > int(os.environ["HOLD"]):
        time.sleep(0.02)
    return {"frames": lengths}


def calls(*, forget=False):
    found = [list(map(int, line.split())) for line in data.lines_in(os.environ["CALLS"])]
    if forget and found:
        os.remove(os.environ["CALLS"])
    return found


by_four, by_three = Batched(frames, rows=4), Batched(frames, rows=3)
