"""Each way to do each work, as a whole process with two workers: python contenders.py WORK_NAME SOURCE OUT

Imports are local, so that each pays only for its own.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from glob import glob
from typing import Any

WORKERS = 2
REPO = "lab/corpus"
SECONDS_PER_CLIP = 0.0072  # so that the map takes about as long as the download over two connections


def files_in(source: str) -> list[str]:
    return sorted(glob(f"{source}/*.*"))


def in_workers(function: Callable, items: list[tuple]) -> None:
    import multiprocessing

    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        pool.starmap(function, items, chunksize=1)


def per_file(function: Callable, source: str, out: str) -> None:
    in_workers(function, [(path, f"{out}/{os.path.basename(path)}.arrow") for path in files_in(source)])


def write_batches(batches: Iterable, target: str) -> None:
    import pyarrow as pa

    with open(target, "wb") as file:
        writer = None
        for batch in batches:
            writer = writer or pa.ipc.new_stream(file, batch.schema)
            writer.write(batch)
        writer.close()
        file.flush()
        os.fsync(file.fileno())


def write_rows(rows: Iterable[dict], target: str) -> None:
    from itertools import islice

    import pyarrow as pa

    rows = iter(rows)
    write_batches(map(pa.RecordBatch.from_pylist, iter(lambda: list(islice(rows, 32)), [])), target)


def ours(source: str, out: str, opts: dict | None = None, **arguments: Any) -> None:
    from sis_datasets import prepare

    prepare(source, out=out, load_dataset_opts={"split": "train", **(opts or {})}, num_proc=WORKERS, **arguments)


def binary_features() -> Any:
    from datasets import Features, Value

    meta = {"text": Value("string"), "duration": Value("float64")}
    return Features(flac=Value("binary"), json=meta, __key__=Value("string"), __url__=Value("string"))


def loaded(builder: str, source: str, out: str, **options: Any) -> Any:
    from datasets import load_dataset

    return load_dataset(
        builder, data_files=files_in(source), split="train", cache_dir=f"{out}/cache", num_proc=WORKERS, **options
    )


def samples_in(path: str) -> Iterator[dict]:
    import json

    import webdataset

    for sample in webdataset.WebDataset([path], shardshuffle=False):
        yield {"flac": sample["flac"], "json": json.loads(sample["json"]), "__key__": sample["__key__"]}


tars_ours = ours


def tars_incumbent(source: str, out: str) -> None:
    loaded("webdataset", source, out, features=binary_features()).save_to_disk(f"{out}/dataset", num_proc=WORKERS)


def _copy_samples(path: str, target: str) -> None:
    write_rows(samples_in(path), target)


def tars_webdataset(source: str, out: str) -> None:
    import pyarrow  # noqa: F401 - once, and not in each worker
    import webdataset  # noqa: F401

    per_file(_copy_samples, source, out)


def tars_limit(source: str, out: str) -> None:
    script = f'printf "%s\\0" "$0"/*.tar | xargs -0 -P{WORKERS} -I@ cp --reflink=never @ "$1" && sync "$1"/*'
    os.execvp("sh", ["sh", "-c", script, source, out])


def to_ogg(data: bytes) -> bytes:
    import io

    import soundfile
    import soxr

    samples, rate = soundfile.read(io.BytesIO(data), dtype="float32")
    soundfile.write(sink := io.BytesIO(), soxr.resample(samples, rate, 16_000), 16_000, format="OGG")
    return sink.getvalue()


def by_ffmpeg(data: bytes) -> bytes:
    import subprocess

    command = "ffmpeg -v error -threads 1 -i - -ar 16000 -c:a libvorbis -q:a 4 -f ogg -".split()  # noqa: SIM905
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout


def ogg_ours(source: str, out: str) -> None:
    from sis_datasets.audio import Transcode

    ours(source, out, map_func=Transcode(column="flac", sampling_rate=16_000, format="ogg"))


def ogg_incumbent(source: str, out: str) -> None:
    dataset = loaded("webdataset", source, out, features=binary_features())
    dataset.map(lambda row: {"flac": to_ogg(row["flac"])}, num_proc=WORKERS).save_to_disk(
        f"{out}/dataset", num_proc=WORKERS
    )


def _clips_in(path: str) -> Iterator[tuple[str, bytes]]:
    import tarfile

    with tarfile.open(path) as tar:
        yield from (
            (member.name[:-5], tar.extractfile(member).read()) for member in tar if member.name.endswith("flac")
        )


def _ffmpeg_file(path: str, target: str) -> None:
    write_rows(({"__key__": key, "flac": by_ffmpeg(data)} for key, data in _clips_in(path)), target)


def ogg_ffmpeg(source: str, out: str) -> None:
    per_file(_ffmpeg_file, source, out)


def _codec_loop(path: str, _: str) -> None:
    for _, data in _clips_in(path):
        to_ogg(data)


def ogg_limit(source: str, out: str) -> None:
    per_file(_codec_loop, source, out)


def lower(batch: dict) -> dict:
    return {"text": [text.lower() for text in batch["text"]]}


def lower_table(table: Any) -> Any:
    import pyarrow as pa

    return table.set_column(1, "text", pa.array([text.lower() for text in table["text"].to_pylist()]))


def parquet_ours(source: str, out: str) -> None:
    ours(source, out, {"columns": ["id", "text"]}, map_func=lower, map_opts={"batched": True})


def parquet_incumbent(source: str, out: str) -> None:
    dataset = loaded("parquet", source, out, columns=["id", "text"])
    dataset.map(lower, batched=True, num_proc=WORKERS).save_to_disk(f"{out}/dataset", num_proc=WORKERS)


def _stream_files(paths: list[str], target: str) -> None:
    from datasets import load_dataset

    dataset = load_dataset("parquet", data_files=paths, split="train", streaming=True, columns=["id", "text"])
    write_batches(map(lower_table, dataset.with_format("arrow").iter(1000)), target)


def parquet_streaming(source: str, out: str) -> None:
    import datasets  # noqa: F401

    in_workers(_stream_files, [(files_in(source)[i::WORKERS], f"{out}/{i}.arrow") for i in range(WORKERS)])


def _ray() -> Any:
    import ray

    ray.init(num_cpus=WORKERS, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
    return ray.data


def parquet_ray(source: str, out: str) -> None:
    dataset = _ray().read_parquet(source, columns=["id", "text"])
    dataset.map_batches(lower_table, batch_size=1000, batch_format="pyarrow").write_parquet(out, compression="none")


def _lower_documents(documents: Iterable, rank: int = 0, world_size: int = 1) -> Iterator:
    for document in documents:
        document.text = document.text.lower()
        yield document


def parquet_datatrove(source: str, out: str) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import ParquetReader
    from datatrove.pipeline.writers import ParquetWriter

    writer = ParquetWriter(out, compression=None, adapter=lambda _, doc: {"id": doc.id, "text": doc.text})
    steps = [ParquetReader(source, read_metadata=False), _lower_documents, writer]
    LocalPipelineExecutor(steps, tasks=WORKERS, workers=WORKERS, logging_dir=f"{out}/cache", start_method="fork").run()


def _bare_pyarrow(path: str, target: str) -> None:
    import pyarrow.parquet as pq

    write_batches(
        map(lower_table, pq.ParquetFile(path).iter_batches(1000, columns=["id", "text"], use_threads=False)), target
    )


def parquet_limit(source: str, out: str) -> None:
    import pyarrow.parquet  # noqa: F401

    per_file(_bare_pyarrow, source, out)


def first_row(row: dict) -> None:
    """Ends the contender's whole process group, which the runner expects of this work."""
    import signal

    assert int(row["id"]) == 1
    os.killpg(0, signal.SIGKILL)


def planning_ours(source: str, out: str) -> None:
    ours("parquet", out, {"data_files": f"{source}/*/*.parquet"}, map_func=first_row)


def planning_incumbent(source: str, out: str) -> None:
    from datasets import load_dataset

    first_row(next(iter(load_dataset("parquet", data_files=f"{source}/*/*.parquet", split="train", streaming=True))))


def planning_datatrove(source: str, out: str) -> None:
    from datatrove.pipeline.readers import ParquetReader

    first_row({"id": next(ParquetReader(source)()).id})


def planning_ray(source: str, out: str) -> None:
    first_row(_ray().read_parquet(source).take(1)[0])


def planning_limit(source: str, out: str) -> None:
    assert all(entry.stat().st_size for folder in os.scandir(source) for entry in os.scandir(folder))
    first_row({"id": 1})


def text_ours(source: str, out: str) -> None:
    from pathlib import Path

    from sis_datasets.exports.text import extract_text
    from sis_datasets.spec import make_spec

    extract_text(make_spec(source, load_dataset_opts={"columns": ["text"]}), Path(out, "text.txt.gz"), cpus=WORKERS)


def text_incumbent(source: str, out: str) -> None:
    import gzip

    with gzip.open(f"{out}/text.txt.gz", "wt", encoding="utf-8") as file:
        for batch in loaded("parquet", source, out, columns=["text"]).iter(1000):
            file.write("\n".join(batch["text"]) + "\n")


def slow(row: object) -> dict:
    time.sleep(SECONDS_PER_CLIP)
    return {"seen": True}


def hub_ours(source: str, out: str) -> None:
    ours(REPO, out, map_func=slow)


def _stream_hub(names: list[str], target: str) -> None:
    import datasets

    datasets.config.USE_PARQUET_EXPORT = False
    urls = [f"hf://datasets/{REPO}/{name}" for name in names]
    write_rows(
        datasets.load_dataset(
            "webdataset", data_files=urls, split="train", streaming=True, features=binary_features()
        ).map(slow),
        target,
    )


def hub_streaming(source: str, out: str) -> None:
    import datasets  # noqa: F401

    names = list(map(os.path.basename, files_in(source)))
    in_workers(_stream_hub, [(names[i::WORKERS], f"{out}/{i}.arrow") for i in range(WORKERS)])


def _download(path: str, _: str) -> None:
    from urllib.request import urlopen

    urlopen(f"{os.environ['HF_ENDPOINT']}/datasets/{REPO}/resolve/main/{os.path.basename(path)}").read()


def hub_download(source: str, out: str) -> None:
    per_file(_download, source, out)


def _map_only(path: str, _: str) -> None:
    for clip in _clips_in(path):
        slow(clip)


def hub_map(source: str, out: str) -> None:
    per_file(_map_only, source, out)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
