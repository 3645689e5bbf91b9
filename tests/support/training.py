"""RETURNN's own datasets over our outputs and exports, and all that it reads of one."""

from functools import partial

from returnn.datasets import init_dataset
from returnn.datasets.huggingface import get_arrow_shard_files_from_hf_dataset_dir


def from_hugging_face(folder_or_shards, data_format):
    return {
        "class": "HuggingFaceDataset",
        "dataset_opts": folder_or_shards,
        "data_format": data_format,
        "seq_ordering": "random",
    }


def from_distributed(folder, data_format, partition_epoch):
    return {
        "class": "DistributeFilesDataset",
        "files": get_arrow_shard_files_from_hf_dataset_dir(folder),
        "get_sub_epoch_dataset": partial(from_hugging_face, data_format=data_format),
        "partition_epoch": partition_epoch,
        "seq_ordering": "random",
    }


def from_hdf(files):
    return {"class": "HDFDataset", "files": files, "seq_ordering": "random"}


def from_ogg_zip(zips):
    audio = {"features": "raw", "sample_rate": 16_000, "peak_normalization": False}
    return {"class": "OggZipDataset", "path": zips, "audio": audio, "targets": None}


def sequences(options, *keys):
    """All that the real RETURNN reads in an epoch, by tag."""
    dataset, found = init_dataset(options), {}
    dataset.init_seq_order(1)
    while dataset.is_less_than_num_seqs(index := len(found)):
        dataset.load_seqs(index, index + 1)
        assert dataset.get_tag(index) not in found
        found[dataset.get_tag(index)] = [dataset.get_data(index, key) for key in keys]
    dataset.finish_epoch(free_resources=True)
    return found
