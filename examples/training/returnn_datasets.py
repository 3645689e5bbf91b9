"""Datasets for a RETURNN config, from any output. Use one as `train` or `dev`."""

from typing import Any

from sis_datasets.training import returnn_dataset

AUDIO = {"features": "raw", "sample_rate": 16_000}


def train(dirs: Any, vocab: dict, partition_epoch: int = 25) -> dict:
    """Two workers decode. Each sub-epoch copies only its own few shards to the node's disk."""
    rows = returnn_dataset(
        dirs,
        split="train",
        audio=AUDIO,
        targets=vocab,
        partition_epoch=partition_epoch,
        seq_ordering="laplace:.1000",
        use_file_cache=True,
    )
    return {"class": "MultiProcDataset", "dataset": rows, "num_workers": 2, "buffer_size": 10}


def dev(dirs: Any, vocab: dict) -> dict:
    """Its tags are the segment names of `ExportBlissJob(name="corpus")`."""
    return returnn_dataset(dirs, split="dev", corpus_name="corpus", audio=AUDIO, targets=vocab, seq_ordering="sorted")


def with_alignments(dirs: Any, hdf_files: list[str]) -> dict:
    """The audio, and for each tag its labels from HDF files. Our dataset sets the order, since it knows the lengths."""
    datasets = {
        "audio": returnn_dataset(dirs, split="train", audio=AUDIO, seq_ordering="laplace:.1000"),
        "alignments": {"class": "HDFDataset", "files": hdf_files},
    }
    return {
        "class": "MetaDataset",
        "datasets": datasets,
        "data_map": {"data": ("audio", "data"), "classes": ("alignments", "data")},
        "seq_order_control_dataset": "audio",
    }
