import io
import json
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

ROOT = Path(__file__).resolve().parents[2]


def clip(seconds=0.1, rate=8000, channels=1, format="WAV", subtype=None, seed=0):
    rng = np.random.default_rng(seed)
    ticks = np.arange(int(seconds * rate))[:, None] / rate
    samples = 0.3 * np.sin(2 * np.pi * rng.uniform(150, 600, channels) * ticks) + rng.normal(
        0, 0.01, (len(ticks), channels)
    )
    sink = io.BytesIO()
    soundfile.write(sink, samples, rate, subtype, format=format)
    return sink.getvalue()


def samples_of(data, dtype="float32"):
    return soundfile.read(io.BytesIO(data), dtype=dtype)


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """Values are bytes, text, a dict for JSON, or (tar type, link target)."""
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w", format=format) as tar:
        for name, value in members:
            info, data = tarfile.TarInfo(name), None
            if isinstance(value, tuple):
                info.type, info.linkname = value
            else:
                data = json.dumps(value) if isinstance(value, dict) else value
                data = data.encode() if isinstance(data, str) else data
                info.size = len(data)
            tar.addfile(info, data and io.BytesIO(data))
    return sink.getvalue()


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return [str(folder / name) for name in files]


def speech_tars(folder, files=4, clips=10, seconds=0.1):
    """Keys are FILE_CLIP, such as 02_007."""
    tars = {}
    for file in range(files):
        members = []
        for number in range(clips):
            key = f"{file:02d}_{number:03d}"
            members += [(f"{key}.wav", clip(seconds, seed=file * 1000 + number)), (f"{key}.txt", f"words of {key}")]
        tars[f"shard-{file:02d}.tar"] = tar_bytes(members)
    return write(folder, tars)


def keys_of(files, clips=10):
    return [f"{file:02d}_{number:03d}" for file in files for number in range(clips)]


def parquet_bytes(columns, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue()


def numbered_parquet(folder, files=4, rows=25):
    tables = {}
    for file in range(files):
        ids = range(file * rows, (file + 1) * rows)
        tables[f"part-{file:03d}.parquet"] = parquet_bytes({"id": list(ids), "text": [f"row {i} " * 3 for i in ids]})
    return write(folder, tables)


def table_of(folder):
    import datasets

    return datasets.load_from_disk(str(folder)).with_format("arrow")[:]


def shards_of(out):
    return {
        str(p.relative_to(out)): p.read_bytes()
        for p in sorted(Path(out).glob("dataset*/**/data-*.arrow"))
        if ".set-aside" not in p.parts
    }


def environment(**more):
    return {**os.environ, "PYTHONPATH": str(ROOT / "tests"), **{key: str(value) for key, value in more.items()}}


def parquet_command(files, out):
    return ["run", "parquet", "--data-files", *files, "--split", "train", "--out", out]


def start_cli(*args, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "sis_datasets", *map(str, args)], env=environment(**env or {}), text=True, **options
    )


def cli(*args, status=0, env=None, **options):
    process = start_cli(*args, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    output = process.communicate(timeout=200)[0]
    assert process.returncode == status, output
    return output


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def lines_in(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []
