"""Functions that tests name as support.functions:NAME. The environment steers them, so that specs stay equal."""

import os
import signal
import time

from sis_datasets.audio import Transcode

to_ogg = Transcode(column="wav", sampling_rate=16_000, format="ogg", duration_column="seconds")


def logged(row):
    """Notes each call, takes DELAY seconds, fails on the key PILL, and waits at keys from HOLD on while GATE exists."""
    key = str(row.get("__key__", row.get("id")))
    if log := os.environ.get("CALLS"):
        with open(log, "a") as file:
            file.write(f"{key}\n")
    if key == os.environ.get("PILL"):
        raise ValueError("a poison pill")
    while "HOLD" in os.environ and key >= os.environ["HOLD"] and os.path.exists(os.environ["GATE"]):
        time.sleep(0.02)
    time.sleep(float(os.environ.get("DELAY", 0)))
    return {"tag": key.upper()}


def slow_batch(batch):
    time.sleep(float(os.environ.get("DELAY", 0)))
    return {"twice": [2 * number for number in batch["id"]]}


def segfault_on_3(row):
    if 3 in (row["id"] if isinstance(row["id"], list) else [row["id"]]):
        os.kill(os.getpid(), signal.SIGSEGV)
    return row


def shuffled(dataset):
    return dataset.shuffle()


def even_ids(dataset):
    return dataset.filter(lambda row: row["id"] % 2 == 0)


def some_features():
    import datasets

    return datasets.Features(id=datasets.Value("int32"), text=datasets.Value("string"))


def remembering(seen):
    return lambda row: seen.add(row["id"]) or {"seen": True}
