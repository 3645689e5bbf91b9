"""
What the fixtures hold. A release and today's code both run this file, so it must not change the specs or functions.

Plans and rows hold the paths of their sources. These start with /proc/self/cwd, so that the fixtures work in whatever
folder they are unpacked, as long as that is the current one.
"""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from sis_datasets import Lookup, prepare
from sis_datasets.audio import Transcode
from sis_datasets.cli import main

CURRENT = "/proc/self/cwd"
SOURCES = f"{CURRENT}/sources"


def shout(row):
    """Notes each call in the file CALLS, and takes DELAY seconds."""
    if log := os.environ.get("CALLS"):
        with open(log, "a") as file:
            file.write("call\n")
    time.sleep(float(os.environ.get("DELAY", 0)))
    return {"loud": row["txt"].upper()}


def lengths(batch):
    return {"length": [len(text) for text in batch["text"]]}


def fussy(row):
    if row["id"] % 17 == 3:
        raise ValueError("a row that the function cannot take")
    return {"twice": 2 * row["id"]}


def backwards(dataset):
    return dataset.sort("id", reverse=True)


@dataclass(frozen=True)
class Case:
    """A spec, and the log record after which its run is killed: the `nth` that holds `mark`."""

    builder: str
    options: dict
    arguments: dict = field(default_factory=dict)
    mark: bytes = b'"state": "closed"'
    nth: int = 1
    delay: float = 0

    def run(self, out):
        prepare(self.builder, out=out, load_dataset_opts=self.options, num_proc=1, **self.arguments)


def train(pattern, **options):
    return {"data_files": f"{SOURCES}/{pattern}", "split": "train", **options}


AS_WAV = Transcode(column="wav", format="wav", duration_column="seconds")
SMALL, LARGE = {"max_shard_size": 8000}, {"max_shard_size": 1_000_000}

CASES = {
    "tars": Case("webdataset", train("short/*.tar"), {"concurrent": 2, **SMALL}, nth=2),
    "tars-of-several-units": Case("webdataset", train("long/*.tar"), {"max_shard_size": 3_000_000}),
    "transcoded": Case("webdataset", train("long/0.tar"), {"map_func": [shout, AS_WAV], **LARGE}, nth=2),
    "slow-function": Case("webdataset", train("short/*.tar"), {"map_func": shout}, b".partial", delay=0.1),
    "csv": Case("csv", train("table.csv"), LARGE, nth=2),
    "jsonl": Case("json", train("*.jsonl"), {"map_func": lengths, "map_opts": {"batched": True}, **LARGE}),
    "splits": Case(
        "parquet",
        {"data_files": {"train": f"{SOURCES}/[012].parquet", "dev": f"{SOURCES}/3.parquet"}},
        {"concurrent": 2, "max_shard_size": 2000},
    ),
    "audio-folder": Case("audiofolder", {"data_dir": f"{SOURCES}/folder", "split": "train"}, SMALL),
    "transform-staging": Case("parquet", train("*.parquet"), {"transform": backwards}, b'"put"'),
    "transform": Case(
        "parquet", train("*.parquet"), {"transform": backwards, "max_shard_size": 2000}, b'"out/train": {"s'
    ),
    "bad-rows": Case(
        "json",
        train("broken/*.jsonl"),
        {"map_func": fussy, "on_error": "skip", "max_bad_rows": 20, "max_shard_size": 1000},
    ),
}

ENDINGS = ("!", "?")


def ending(row):
    return ENDINGS[len(row["text"]) % 2]


def punctuate(row):
    return {"text": row["text"] + ending(row)}


# What release 0.1.0 could not do.
LATER_CASES = {
    "kaldi": Case("kaldi", {"data_dir": f"{SOURCES}/kaldi", "split": "train"}, {"concurrent": 2, **SMALL}),
    "ranges": Case("csv", train("table.csv"), {"concurrent": 2, "balance": "even", **LARGE}),
    "helpers": Case(
        "parquet",
        train("*.parquet"),
        {
            "map_func": [punctuate, Lookup(f"{SOURCES}/names.csv", key="id", on="id"), lambda row: {"one": 1}],
            "max_shard_size": 2000,
        },
    ),
}

# Only their digests are kept, which hold for one release of the codecs.
ENCODED = {
    format: Case(
        "webdataset", train("short/*.tar"), {"map_func": Transcode(column="wav", format=format, duration_column="s")}
    )
    for format in ("flac", "ogg")
}


def codecs():
    import soundfile

    return f"soundfile {soundfile.__version__}, libsndfile {soundfile.__libsndfile_version__}"


def export_text(out):
    from sis_datasets.exports.text import extract_text
    from sis_datasets.spec import make_spec

    Path(out).mkdir(parents=True, exist_ok=True)
    spec = make_spec("json", load_dataset_opts=train("*.jsonl", columns=["text"]))
    extract_text(spec, Path(out).absolute() / "text.gz", cpus=1)


def command(*words):
    assert main(list(map(str, words))) == 0


EXPORTS = {
    "hdf": lambda out: command("export-hdf", "finished/tars", "--out", out),
    "oggzip": lambda out: command("export-oggzip", "finished/tars", "--out", out),
    "text": export_text,
}


def make_views():
    choose = "--choose", "Shuffle(1)", "Take(rows=10)"
    command("select", "finished/kaldi", *choose, "--concurrent", 2, "--out", "finished/view")
    command(
        "add-columns", "finished/view", "--map", "release.cases:punctuate", "--num-proc", 1, "--out", "finished/added"
    )


LATER_EXPORTS = {
    "oggzip-of-a-view": lambda out: command("export-oggzip", "finished/added", "--out", out),
    "stm": lambda out: command("export-transcripts", "finished/added", "--format", "stm", "--out", f"{out}/stm.gz"),
}


def cases_of(version):
    return CASES if version == "0.1.0" else CASES | LATER_CASES


def exports_of(version):
    return EXPORTS if version == "0.1.0" else EXPORTS | LATER_EXPORTS
