"""RETURNN dataset options for each kind of output. Use one as `train` or `dev` in a RETURNN config."""

from functools import partial


def hugging_face(folder_or_shards: str | list[str], data_format: dict) -> dict:
    """A bucket or a combined folder. `data_format` is such as {"x": {"dtype": "float32", "shape": [None, 80]}}."""
    return {
        "class": "HuggingFaceDataset",
        "dataset_opts": folder_or_shards,
        "data_format": data_format,
        "seq_ordering": "random",
    }


def distributed(folder: str, data_format: dict, partition_epoch: int) -> dict:
    """A few shards per sub-epoch. The folder needs at least `partition_epoch` of them."""
    from returnn.datasets.huggingface import get_arrow_shard_files_from_hf_dataset_dir

    return {
        "class": "DistributeFilesDataset",
        "files": get_arrow_shard_files_from_hf_dataset_dir(folder),
        "get_sub_epoch_dataset": partial(hugging_face, data_format=data_format),
        "partition_epoch": partition_epoch,
        "seq_ordering": "random",
    }


def hdf(files: list[str]) -> dict:
    """The master alone, or the buckets' files. Never give the master to a file cache: a copy holds no samples."""
    return {"class": "HDFDataset", "files": files, "seq_ordering": "random"}


def ogg_zip(zips: list[str]) -> dict:
    audio = {"features": "raw", "sample_rate": 16_000, "peak_normalization": False}
    return {"class": "OggZipDataset", "path": zips, "audio": audio, "targets": None}
