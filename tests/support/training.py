import runpy

from returnn.datasets import init_dataset

from .data import ROOT

OPTIONS = runpy.run_path(str(ROOT / "examples/training/returnn_datasets.py"))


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
