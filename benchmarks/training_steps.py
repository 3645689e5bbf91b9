"""The processes of training.py: python training_steps.py FUNCTION ARGUMENT... Each imports only what it needs."""

import io
import json
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from types import SimpleNamespace

RATE, SECONDS, WORKERS = 16_000, 200, 2
BEGAN = time.perf_counter()


def durations(count: int):
    """Clips of 1 to 30 s."""
    import numpy as np

    return np.random.default_rng(0).lognormal(1.9, 0.7, count).clip(1, 30).round(2)


def _write_clips(folder: str, ending: str, count: int, worker: int) -> None:
    import soundfile
    from inputs import voice

    sound = voice(60, RATE)
    for number, seconds in list(enumerate(durations(count)))[worker::WORKERS]:
        with soundfile.SoundFile(f"{folder}/clips/{number:05d}.{ending}", "w", RATE, 1) as file:
            file.write(sound[number * 160 % (30 * RATE) :][: round(seconds * RATE)])


def make_clips(folder: str, ending: str, count: str) -> None:
    """The same clips as files with lhotse's cuts, as a Shar, as a shuffled view and as zips."""
    import lhotse
    from inputs import texts

    from sis_datasets import export, prepare, select
    from sis_datasets.choose import Shuffle

    Path(folder, "clips").mkdir()
    with Pool(WORKERS) as pool:
        pool.map(partial(_write_clips, folder, ending, int(count)), range(WORKERS))
    cuts = []
    for path, text in zip(sorted(Path(folder, "clips").iterdir()), texts(int(count), 5, 40).to_pylist()):
        cuts.append(cut := lhotse.Recording.from_file(path).to_cut())
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text=text)]
    lhotse.CutSet(cuts).to_file(f"{folder}/cuts.jsonl")
    Path(folder, "shar").mkdir()
    lhotse.CutSet(cuts).to_shar(f"{folder}/shar", fields={"recording": "original"}, shard_size=int(count) // 10)
    lines = ({"audio_filepath": c.recording.sources[0].source, "text": c.supervisions[0].text} for c in cuts)
    Path(folder, "m.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
    options = {"data_files": f"{folder}/m.json", "split": "train"}
    prepare("nemo", out=f"{folder}/plain", load_dataset_opts=options, concurrent=10, num_shards=4)
    select(f"{folder}/plain", [Shuffle(1)], out=f"{folder}/view", concurrent=10)
    if ending == "ogg":
        export(f"{folder}/view", "oggzip", out=f"{folder}/zips")


def make_many_rows(folder: str, rows: str) -> None:
    """A shuffled view of a shard for each 10,000 rows. The clips are WAVs of 4 Hz, so that they fit the disk."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import soundfile
    from inputs import texts

    from sis_datasets import prepare, select
    from sis_datasets.choose import Shuffle

    clips = []
    for frames in range(4 * 30 + 1):
        soundfile.write(sink := io.BytesIO(), np.zeros(frames), 4, format="WAV")
        clips.append({"bytes": sink.getvalue(), "path": "a.wav"})
    metadata = {"huggingface": json.dumps({"info": {"features": {"audio": {"_type": "Audio"}}}})}
    files, step = [f"{folder}/{number:02d}.arrow" for number in range(10)], int(rows) // 10
    for number, (path, seconds) in enumerate(zip(files, np.split(durations(int(rows)), 10))):
        names = pc.binary_join_element_wise("utterance", pa.array(np.arange(step) + number * step).cast("str"), "-")
        audio = pa.array(clips).take((4 * seconds).round().astype(int))
        table = pa.table(
            {"id": names, "text": texts(step, 3, 6), "duration": seconds, "audio": audio}, metadata=metadata
        )
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table, 5000)
    options, shards = {"data_files": files, "split": "train"}, step // 10_000
    prepare("arrow", out=f"{folder}/plain", load_dataset_opts=options, concurrent=10, num_shards=shards)
    select(f"{folder}/plain", [Shuffle(1)], out=f"{folder}/view", concurrent=50)
    for path in files:
        Path(path).unlink()


def padding() -> None:
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    from sis_datasets.training import DurationBatches

    seconds = durations(40_000)
    cuts = CutSet([MonoCut(str(number), 0, float(each), 0) for number, each in enumerate(seconds)])
    sampler = DynamicBucketingSampler(cuts, max_duration=SECONDS, num_buckets=30, shuffle=True)
    found = {
        "ours": [seconds[batch] for batch in DurationBatches(SimpleNamespace(durations=seconds), seconds=SECONDS)],
        "lhotse": [[cut.duration for cut in batch] for batch in sampler],
    }
    shares = {n: 1 - sum(map(sum, batches)) / sum(max(b) * len(b) for b in batches) for n, batches in found.items()}
    print(json.dumps(shares))


def _timed(batches: Iterable, samples_in: Callable = int) -> None:
    began = time.perf_counter()
    samples = int(sum(map(samples_in, batches)))
    print(json.dumps({"samples": samples, "seconds": time.perf_counter() - began}))


def _our_loader(folder: str, world_size: int = 1, method: str = "fork"):
    from torch.utils.data import DataLoader

    from sis_datasets.training import DurationBatches, TrainingDataset, pad

    data = TrainingDataset(f"{folder}/view", columns=["text"])
    batches = DurationBatches(data, seconds=SECONDS, world_size=world_size)
    options = {"collate_fn": partial(pad, format="torch"), "num_workers": WORKERS, "multiprocessing_context": method}
    return DataLoader(data, batch_sampler=batches, **options)


def ours(folder: str) -> None:
    loader = _our_loader(folder)
    _timed(loader, lambda batch: batch["audio_lengths"].sum())


def lhotse_files(folder: str) -> None:
    from lhotse import CutSet
    from lhotse.dataset import AudioSamples, DynamicBucketingSampler, K2SpeechRecognitionDataset
    from torch.utils.data import DataLoader

    cuts = CutSet.from_file(f"{folder}/cuts.jsonl")
    sampler = DynamicBucketingSampler(cuts, max_duration=SECONDS, num_buckets=30, shuffle=True)
    data = K2SpeechRecognitionDataset(input_strategy=AudioSamples())
    loader = DataLoader(data, batch_size=None, sampler=sampler, num_workers=WORKERS)
    _timed(loader, lambda batch: batch["supervisions"]["num_samples"].sum())


def lhotse_shar(folder: str) -> None:
    from lhotse import CutSet
    from lhotse.dataset import AudioSamples, DynamicBucketingSampler, IterableDatasetWrapper, K2SpeechRecognitionDataset
    from torch.utils.data import DataLoader

    listed = CutSet.from_file(f"{folder}/cuts.jsonl")  # so that the Shar is not read twice
    bins = DynamicBucketingSampler(listed, max_duration=SECONDS, num_buckets=30).duration_bins
    cuts = CutSet.from_shar(in_dir=f"{folder}/shar", split_for_dataloading=True)
    sampler = DynamicBucketingSampler(cuts, max_duration=SECONDS, duration_bins=bins, num_buckets=30, shuffle=True)
    data = IterableDatasetWrapper(K2SpeechRecognitionDataset(input_strategy=AudioSamples()), sampler)
    loader = DataLoader(data, batch_size=None, num_workers=WORKERS)
    _timed(loader, lambda batch: batch["supervisions"]["num_samples"].sum())


def _decoded(paths: list[Path]) -> int:
    import soundfile

    return sum(len(soundfile.read(path, dtype="float32")[0]) for path in paths)


def bare(folder: str) -> None:
    """Two processes decode the files, and neither pad nor hand on their samples."""
    import soundfile  # noqa: F401

    def counts() -> Iterable[int]:
        with Pool(WORKERS) as pool:
            yield from pool.imap_unordered(_decoded, [paths[at : at + 25] for at in range(0, len(paths), 25)])

    paths = sorted(Path(folder, "clips").iterdir())
    _timed(counts())


class _Files:
    def __init__(self, folder: str) -> None:
        self.paths = sorted(Path(folder, "clips").iterdir())

    def __getitem__(self, index: int):
        import soundfile
        import torch

        return torch.from_numpy(soundfile.read(self.paths[index], dtype="float32")[0])


def bare_loader(folder: str) -> None:
    """The same loop in a DataLoader, which pads our batches with torch's own function and hands them on."""
    import soundfile  # noqa: F401
    from torch.nn.utils.rnn import pad_sequence
    from torch.utils.data import DataLoader

    from sis_datasets.training import DurationBatches

    def collate(clips: list) -> tuple:
        return pad_sequence(clips, batch_first=True), sum(map(len, clips))

    files = _Files(folder)
    batches = list(DurationBatches(SimpleNamespace(durations=durations(len(files.paths))), seconds=SECONDS))
    _timed(DataLoader(files, batch_sampler=batches, collate_fn=collate, num_workers=WORKERS), lambda batch: batch[1])


def returnn(folder: str, kind: str, workers: str) -> None:
    """From the dict to the end of an epoch, with the start of any workers."""
    from returnn.datasets import init_dataset

    from sis_datasets.training import returnn_dataset

    options = {"audio": {"features": "raw"}, "targets": {"class": "Utf8ByteTargets"}, "seq_ordering": "laplace:.1000"}
    if kind == "view":
        chosen = returnn_dataset(f"{folder}/view", **options)
    else:
        chosen = {"class": "OggZipDataset", "path": sorted(map(str, Path(folder).glob("zips/*.zip"))), **options}
    if int(workers):
        chosen = {"class": "MultiProcDataset", "dataset": chosen, "num_workers": int(workers), "buffer_size": 25}

    def counts() -> Iterable[int]:
        dataset = init_dataset(chosen)
        dataset.init_seq_order(1)
        for number in range(dataset.num_seqs):
            dataset.load_seqs(number, number + 1)
            yield len(dataset.get_data(number, "data"))

    _timed(counts())


def index(folder: str) -> None:
    from sis_datasets.training import TrainingDataset

    data, began = TrainingDataset(f"{folder}/view"), time.perf_counter()
    assert len(data.durations)
    size = sum(path.stat().st_size for path in Path(folder).glob("plain/*/*.arrow"))
    print(json.dumps({"seconds": time.perf_counter() - began, "bytes": size}))


def first_batch(folder: str, world_size: str, method: str = "fork") -> None:
    """From the start of the process. On 2 ranks it saves a state from late in the epoch, and on others it resumes."""
    import psutil

    loader, state = _our_loader(folder, int(world_size), method), Path(folder, "state.json")
    batches = loader.batch_sampler
    if world_size == "2":
        state.write_text(json.dumps(batches.state_dict(steps=len(batches) * 6 // 10)))
    else:
        batches.load_state_dict(json.loads(state.read_text()))
    next(coming := iter(loader))
    seconds = time.perf_counter() - BEGAN
    for _ in range(500):  # by then a worker has met all shards
        next(coming)
    private = max(child.memory_full_info().uss for child in psutil.Process().children())
    print(json.dumps({"seconds": seconds, "worker": private / 1e6}))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
