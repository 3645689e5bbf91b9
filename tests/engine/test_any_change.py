"""
A random small change at a random point of a run, for every kind of source. The rerun gives what a fresh run gives, or
is refused with the name of what has changed. After no change or a harmless one, it is never refused.
"""

import csv
import importlib
import io
import json
import os
import random
import shutil
import sys
import threading
import zipfile
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa
import pytest

from sis_datasets import FunctionError, Lookup, SisDatasetsError, add_columns, open_dataset, prepare, select
from sis_datasets.audio import Transcode
from sis_datasets.choose import Shuffle
from support import data

ROUNDS = int(os.environ.get("ROUNDS", 0))  # of all changes for each kind. Without it, each kind gets three of them
FILES, ROWS, BUCKETS = 4, 3, 2
FUNCTION = """
import os
import changed_spelling

def mark(row):
    if os.environ.get("STOP_AT") == str(row["text"])[:2]:
        raise RuntimeError("stopped")
    return {"marked": changed_spelling.normal(str(row["text"]))}

def measure(row):
    with open(os.path.join(os.environ["CLIPS"], row["file"]), "rb") as clip:
        return {"sum": sum(clip.read())}

def key(row):
    return "k" + str(row["text"])[:2]
"""
HELPER = "ENDING = %r\n\ndef normal(text):\n    return text + ENDING\n"


class Corpus:
    """Twelve rows, of which `write` rewrites only the files whose bytes differ."""

    def __init__(self, folder, url):
        self.folder, self.url, self.options, self.steps = folder, url, {}, []
        self.texts = {n: f"{n:02d} words" for n in range(FILES * ROWS)}
        self.seeds = {n: n for n in self.texts}
        self.changed = []

    def rows(self, file):
        return [{"id": f"u{n:02d}", "text": self.texts[n]} for n in range(file * ROWS, (file + 1) * ROWS)]

    def all_rows(self):
        return [row for file in range(FILES) for row in self.rows(file)]

    def clips(self, prefix=""):
        return {f"{prefix}u{n:02d}.wav": data.clip(0.01, seed=seed) for n, seed in self.seeds.items()}

    def write(self, files):
        for name, content in files.items():
            content, path = content.encode() if isinstance(content, str) else content, self.folder / name
            if not path.exists() or path.read_bytes() != content:
                self.changed.append(path.name)
                data.write(self.folder, {name: content})

    def each_file(self, ending, encode):
        self.write({f"{file}.{ending}": encode(self.rows(file)) for file in range(FILES)})
        return str(self.folder / f"*.{ending}")


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def parquet(rows, **options):
    return data.parquet_bytes(pa.Table.from_pylist(rows).to_pydict(), **options)


def arrow(rows):
    sink, rows = io.BytesIO(), pa.Table.from_pylist(rows)
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_table(rows, max_chunksize=1)
    return sink.getvalue()


def even(corpus, name, content):
    corpus.options["balance"] = "even"
    corpus.write({name: content})
    return str(corpus.folder / name)


def tars(corpus):
    def tar(rows):
        clips = corpus.clips()
        fields = ((row["id"], row["text"], clips[f"{row['id']}.wav"]) for row in rows)
        return data.tar_bytes([m for key, text, clip in fields for m in ((f"{key}.text", text), (f"{key}.wav", clip))])

    return corpus.each_file("tar", tar)


def metadata(corpus, prefix=""):
    return table([{"file_name": f"{prefix}{row['id']}.wav", **row} for row in corpus.all_rows()])


def audio_folder(corpus):
    corpus.write({**corpus.clips(), "metadata.csv": metadata(corpus)})
    return str(corpus.folder)


def zipped_folder(corpus):
    def archive(rows):
        sink, clips = io.BytesIO(), corpus.clips()
        with zipfile.ZipFile(sink, "w") as zipped:
            for name in (f"{row['id']}.wav" for row in rows):
                zipped.writestr(zipfile.ZipInfo(name), clips[name])
        return sink.getvalue()

    corpus.each_file("zip", archive)
    corpus.write({"metadata.csv": metadata(corpus)})
    return str(corpus.folder)


def with_paths(corpus, column, path):
    corpus.write(corpus.clips("clips/"))
    return corpus.each_file("jsonl", lambda rows: lines({**row, column: path(f"{row['id']}.wav")} for row in rows))


def table_of_paths(corpus):
    corpus.steps = [Transcode(format="wav")]
    return with_paths(corpus, "audio", lambda name: str(corpus.folder / "clips" / name))


def table_of_names(corpus):
    corpus.steps = ["measure"]
    return with_paths(corpus, "file", str)


def kaldi(corpus, line="{id} {path}\n", **options):
    rows = corpus.all_rows()
    scp = "".join(line.format(id=row["id"], path=corpus.folder / f"{row['id']}.wav") for row in rows)
    corpus.write({**corpus.clips(), "wav.scp": scp, "text": "".join(f"{row['id']} {row['text']}\n" for row in rows)})
    corpus.options["load_dataset_opts"] = options
    return str(corpus.folder)


def manifest(corpus, builder, name, content):
    corpus.write({**corpus.clips(), name: content})
    corpus.options["load_dataset_opts"] = {"data_files": str(corpus.folder / name)}
    return builder


def nemo(corpus):
    entries = ({"audio_filepath": f"{row['id']}.wav", "text": row["text"]} for row in corpus.all_rows())
    return manifest(corpus, "nemo", "nemo.json", lines(entries))


def bliss(corpus):
    recording = '<recording name="{id}" audio="{id}.wav"><segment name="1" start="0" end="0.01"><orth>{text}</orth>'
    body = "".join(recording.format(**row) + "</segment></recording>" for row in corpus.all_rows())
    return manifest(corpus, "bliss", "corpus.xml", f'<corpus name="c">{body}</corpus>')


def lhotse(corpus):
    def cut(row):
        source = {"type": "file", "channels": [0], "source": f"{row['id']}.wav"}
        recording = {"id": row["id"], "sources": [source], "sampling_rate": 8000, "num_samples": 80, "duration": 0.01}
        span = {"id": row["id"], "start": 0, "duration": 0.01, "channel": 0}
        said = {**span, "recording_id": row["id"], "text": row["text"]}
        return {**span, "supervisions": [said], "recording": recording, "type": "MonoCut"}

    return manifest(corpus, "lhotse", "cuts.jsonl", lines(map(cut, corpus.all_rows())))


def mds(corpus):
    def shard(rows):
        samples = [np.uint32(len(row["text"])).tobytes() + row["text"].encode() for row in rows]
        config = json.dumps(columns).encode()
        offsets = np.cumsum([4 * (len(rows) + 2) + len(config), *map(len, samples)]).astype(np.uint32)
        return np.uint32(len(rows)).tobytes() + offsets.tobytes() + config + b"".join(samples)

    columns = {"column_encodings": ["str"], "column_names": ["text"], "column_sizes": [None], "format": "mds"}
    corpus.each_file("mds", shard)
    raw = [{"basename": f"{n}.mds", "bytes": len(shard(corpus.rows(n))), "hashes": {}} for n in range(FILES)]
    shards = [{**columns, "compression": None, "samples": ROWS, "raw_data": each, "zip_data": None} for each in raw]
    corpus.write({"index.json": json.dumps({"version": 2, "shards": shards})})
    return str(corpus.folder)


class Stamping(SimpleHTTPRequestHandler):
    """Makes its ETags of the files' times, as common servers do."""

    def end_headers(self):
        self.send_header("ETag", f'"{os.stat(self.translate_path(self.path)).st_ctime_ns}"')
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def url(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Stamping, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def served(corpus):
    corpus.each_file("jsonl", lines)
    corpus.options["load_dataset_opts"] = {"data_files": [f"{corpus.url}/{file}.jsonl" for file in range(FILES)]}
    return "json"


def saved(corpus):
    import datasets

    scratch = corpus.folder.with_name("scratch")
    dataset = datasets.Dataset.from_list(corpus.all_rows())
    dataset._fingerprint = "same"
    dataset.save_to_disk(scratch, num_shards=FILES)
    corpus.write({path.name: path.read_bytes() for path in scratch.iterdir()})
    return str(corpus.folder)


def parent(corpus):
    before, out = len(corpus.changed), corpus.folder / "parent"
    source = corpus.each_file("jsonl", lines)
    if len(corpus.changed) > before:
        prepare(source, out=out, load_dataset_opts={"split": "train"}, concurrent=BUCKETS, num_proc=1, restart=True)
        corpus.changed.append("parent")
    return str(out)


def view(corpus):
    before = len(corpus.changed)
    source = parent(corpus)
    if len(corpus.changed) > before:
        select(source, [Shuffle(1)], out=corpus.folder / "view", concurrent=BUCKETS, restart=True)
        corpus.changed.append("view")
    return str(corpus.folder / "view")


def added_to(corpus):
    corpus.adds_columns = True
    return parent(corpus)


KINDS = {
    "json": lambda corpus: corpus.each_file("jsonl", lines),
    "csv": lambda corpus: corpus.each_file("csv", table),
    "text": lambda corpus: corpus.each_file("txt", lambda rows: "".join(row["text"] + "\n" for row in rows)),
    "parquet": lambda corpus: corpus.each_file("parquet", parquet),
    "arrow": lambda corpus: corpus.each_file("arrow", arrow),
    "json in ranges": lambda corpus: even(corpus, "all.jsonl", lines(corpus.all_rows())),
    "csv in ranges": lambda corpus: even(corpus, "all.csv", table(corpus.all_rows())),
    "parquet in ranges": lambda corpus: even(corpus, "all.parquet", parquet(corpus.all_rows(), row_group_size=2)),
    "kaldi commands": lambda corpus: kaldi(corpus, "{id} cat {path} |\n", allow_commands=True),
} | {
    kind.__name__: kind
    for kind in (
        *(tars, audio_folder, zipped_folder, table_of_paths, table_of_names, kaldi, nemo, bliss, lhotse, mds),
        *(served, saved, parent, view, added_to),
    )
}
WITH_CLIPS = ("kaldi commands", "zipped_folder", "table_of_paths", "table_of_names", "nemo")
OF_SOURCES = ("text", "longer text", "text at the same time")
HARMFUL = ("function", "table", "clip", *OF_SOURCES)
HARMLESS = ("nothing", "touch", "copy", "comment")


class Trial:
    def __init__(self, folder, kind, url, monkeypatch):
        self.folder, self.kind, self.corpus = folder, KINDS[kind], Corpus(folder / "in", f"{url}/{folder.name}/in")
        self.path, self.ending, self.label = self.kind(self.corpus), "!", "old"
        self.write_code()
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("CLIPS", str(folder / "in/clips"))

    def write_code(self, comment=""):
        labels = "key,label\n" + "".join(f"k{n:02d},{self.label}\n" for n in self.corpus.texts)
        code = {"changed_steps.py": comment + FUNCTION}
        data.write(self.folder, {**code, "changed_spelling.py": comment + HELPER % self.ending, "labels.csv": labels})

    def run(self, out, **more):
        for name in ("changed_steps", "changed_spelling"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        mine, corpus = importlib.import_module("changed_steps"), self.corpus
        steps = [getattr(mine, step) if isinstance(step, str) else step for step in corpus.steps]
        steps += [mine.mark, Lookup(self.folder / "labels.csv", key="key", on=mine.key)]
        more |= {"out": self.folder / out, "map_func": steps, "num_proc": 1}
        if hasattr(corpus, "adds_columns"):
            add_columns(self.path, **more)
        else:
            loading = {"split": "train", **corpus.options.get("load_dataset_opts", {})}
            options = {**corpus.options, "load_dataset_opts": loading}
            prepare(self.path, concurrent=BUCKETS, max_shard_size=200, **options, **more)

    def rows(self, out):
        return sorted(open_dataset(self.folder / out, "train").with_format("arrow")[:].to_pylist(), key=repr)

    def change(self, what, chance):
        """Returns the names of which a refusal must have one."""
        corpus, row = self.corpus, chance.randrange(FILES * ROWS)
        files = {
            path: path.stat() for path in [*corpus.folder.rglob("*.*"), self.folder / "labels.csv"] if path.is_file()
        }
        corpus.changed.clear()
        if "text" in what:
            corpus.texts[row] = f"{row:02d} " + ("more words" if what == "longer text" else "wards")
        corpus.seeds[row] += 100 * (what == "clip")
        self.kind(corpus)
        for path, info in files.items():
            if what == "text at the same time" and path.exists():
                os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))
            elif what == "touch":
                os.utime(path, (5, 5))
            elif what == "copy":
                os.replace(shutil.copyfile(path, self.folder / "copy"), path)
        if what in ("function", "table", "comment"):
            self.ending, self.label = "?" if what == "function" else "!", "new" if what == "table" else "old"
            self.write_code("# A comment.\n" * (what == "comment"))
        return {"function": ["ENDING"], "table": ["labels.csv"]}.get(what, list(corpus.changed))


@pytest.mark.parametrize("kind", KINDS)
def test_a_rerun_equals_a_fresh_run_or_names_what_has_changed(tmp_path, url, monkeypatch, kind):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    turn = list(KINDS).index(kind)
    few = [OF_SOURCES[turn % 3] if kind not in WITH_CLIPS else "clip", HARMFUL[turn % 6], HARMLESS[turn % 4]]
    for number, what in enumerate([*HARMFUL, *HARMLESS] * ROUNDS or few):
        chance = random.Random(f"{kind} {number}")
        trial = Trial(tmp_path / str(number), kind, url, monkeypatch)
        point = chance.choice(["first bucket", "last bucket", "a row", "a row", "the end"])
        with monkeypatch.context() as patch, suppress(FunctionError):
            patch.setenv("STOP_AT", f"{chance.randrange(FILES * ROWS):02d}" if point == "a row" else "")
            trial.run("out", only_buckets={"first bucket": [0], "last bucket": [1]}.get(point))
        names = trial.change(what, chance)
        try:
            trial.run("out")
        except SisDatasetsError as error:
            assert any(name in str(error) for name in names), f"{what} at {point}: {error}"
            trial.run("out", **{"redo_old_code" if what in ("function", "table") else "restart": True})
        trial.run("fresh")
        assert trial.rows("out") == trial.rows("fresh"), f"{what} at {point}"
        assert len(trial.rows("out")) == FILES * ROWS
