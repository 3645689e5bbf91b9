"""Small recordings whose samples are known, and the rows that a manifest of them gives."""

import io
import json

import numpy as np
import pyarrow as pa
import soundfile

from sis_datasets import prepare

from .data import samples_of, shards_of, write

RATE = 8000


def noise(seconds=2, channels=1, seed=0, rate=RATE):
    return np.random.default_rng(seed).integers(-9000, 9000, (round(seconds * rate), channels), np.int16)


def record(path, seconds=2, channels=1, seed=0, rate=RATE, **options):
    """Writes a recording, and returns what it decodes to."""
    format = {"opus": "OGG", "sph": "NIST"}.get(path.suffix[1:], path.suffix[1:].upper())
    subtype = options.pop("subtype", "OPUS" if path.suffix == ".opus" else None)
    soundfile.write(sink := io.BytesIO(), noise(seconds, channels, seed, rate), rate, subtype, format=format, **options)
    write(path.parent, {path.name: sink.getvalue()})
    with soundfile.SoundFile(path) as file:
        return file.read(dtype="float32")


def jsonl(*objects):
    return "".join(json.dumps(value) + "\n" for value in objects)


def rows_in(out):
    return [row for shard in shards_of(out).values() for row in pa.ipc.open_stream(shard).read_all().to_pylist()]


def samples(row):
    return samples_of(row["audio"]["bytes"])[0]


def same(row, wanted):
    return np.array_equal(samples(row), wanted)


class Corpus:
    """Prepares manifests in a folder. `bad` holds the messages of the last run's bad rows."""

    def __init__(self, folder):
        self.folder, self._runs = folder, 0

    def __call__(self, path, files=None, *, skip=False, opts=None, **arguments):
        self._runs += 1
        self.out = self.folder / f"out{self._runs}"
        options = {"data_files": files and write(self.folder, files), **(opts or {})}
        arguments |= {"on_error": "skip", "max_bad_rows": 100} if skip else {}
        prepare(path, out=self.out, load_dataset_opts=options, **{"num_proc": 1, **arguments})
        return rows_in(self.out)

    def kaldi(self, files, **arguments):
        write(self.folder, files)
        return self(self.folder, **arguments)

    @property
    def bad(self):
        paths = sorted(self.out.glob("dataset*/**/bad*rows*.jsonl"))
        return [json.loads(line)["error"] for path in paths for line in path.read_text().splitlines()]
