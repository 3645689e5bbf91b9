"""Prints what an output holds, whatever its order and container: python digest.py WORK OUT"""

import gzip
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from xxhash import xxh3_64_intdigest as hashed


def rows(out: Path) -> Iterator[dict]:
    for path in out.rglob("*"):
        if path.suffix == ".ipc":
            yield from (
                row for batch in pa.ipc.open_file(path).read_all().to_batches(9999) for row in batch.to_pylist()
            )
        elif path.suffix in (".arrow", ".parquet") and "cache" not in path.relative_to(out).parts:
            for batch in pa.ipc.open_stream(path) if path.suffix == ".arrow" else pq.ParquetFile(path).iter_batches():
                yield from batch.to_pylist()


def digest(work: str, row: dict) -> int:
    if work == "parquet":
        return hashed(f"{row['id']} {row['text']}".encode())
    if "flac" not in row:
        return hashed(repr(row).encode())
    audio = row["flac"]["bytes"] if isinstance(row["flac"], dict) else row["flac"]
    if work != "ogg":
        return hashed(f"{row['__key__']} {row['json']} {hashed(audio)}".encode())
    # Two encoders give other bytes, so the clips are compared by form and by length to a tenth of a second.
    info = soundfile.info(io.BytesIO(audio))
    return hashed(f"{row['__key__']} {info.subtype} {info.samplerate} {info.duration:.1f}".encode())


work, out = sys.argv[1], Path(sys.argv[2])
if work == "text":
    packed = (out / "text.txt.gz").read_bytes()
    print(json.dumps({"digest": hashed(gzip.decompress(packed)), "size": len(packed)}))
else:
    print(json.dumps({"digest": sum(digest(work, row) for row in rows(out))}))
