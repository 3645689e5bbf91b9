from __future__ import annotations

import posixpath
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # importing it would slow down every start of the manager
    from datasets import Dataset


def short_enough(duration_ms: int) -> bool:
    return duration_ms <= 20_000


def drop_long_clips(dataset: Dataset) -> Dataset:
    return dataset.filter(short_enough, input_columns="duration_ms")


def row_per_clip(batch: dict) -> dict:
    """People's Speech has a line per recording, with parallel lists of its clips."""
    clips = batch["training_data"]
    return {
        "name": [name for lists in clips for name in lists["name"]],
        "text": [label for lists in clips for label in lists["label"]],
    }


def flac_name(row: dict) -> str:
    return row["__key__"].removeprefix("./") + ".flac"


def mp3_name(row: dict) -> str:
    return posixpath.basename(row["__key__"]) + ".mp3"


def row_per_recording(dataset: Dataset) -> Dataset:
    """A segment list has a row per segment, and `Lookup` needs one per key."""
    recordings = {}
    for segment in dataset:
        recordings.setdefault(segment["recording"], []).append(segment)
    return type(dataset).from_dict({"recording": list(recordings), "segments": list(recordings.values())})


def cut_segments(batch: dict, lookup: Callable, transcode: Callable) -> dict:
    rows = {"id": [], "text": [], "audio": [], "seconds": []}
    for key, audio in zip(batch["__key__"], batch["flac"]):
        for number, segment in enumerate(lookup({"__key__": key})["segments"]):
            part = {"array": audio.read(segment["start"], segment["end"]), "sampling_rate": audio["sampling_rate"]}
            row = {"id": f"{key}/{number:04d}", "text": segment["text"], **transcode({"audio": part})}
            for name, values in rows.items():
                values.append(row[name])
    return rows
