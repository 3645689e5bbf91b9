"""
Trains straight from any output. Neither torch nor RETURNN is imported until it is used.

    data = TrainingDataset(dirs, split="train", columns=["text"], sampling_rate=16_000)
    batches = DurationBatches(data, seconds=200, rank=rank, world_size=world_size)
    loader = DataLoader(data, batch_sampler=batches, collate_fn=partial(pad, format="torch"), num_workers=4)

    train = returnn_dataset(dirs, split="train", targets=vocab, partition_epoch=25, seq_ordering="laplace:.1000")
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .returnn_config import dataset_class, returnn_dataset

if TYPE_CHECKING:
    from .batches import DurationBatches
    from .dataset import TrainingDataset
    from .padding import pad

__all__ = ["DurationBatches", "TrainingDataset", "pad", "returnn_dataset"]

# A training's id holds it, so the private layout must not show.
dataset_class.__module__ = __name__

# Loaded on first use, so that reading a Sisyphus config imports neither NumPy nor pyarrow.
_LAZY = {"DurationBatches": ".batches", "TrainingDataset": ".dataset", "pad": ".padding"}


def __getattr__(name: str) -> Any:
    if name == "OutputDataset":  # as RETURNN's configs name it
        return dataset_class()
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
