from __future__ import annotations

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
