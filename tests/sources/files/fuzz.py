"""Coverage-guided fuzzing of the tar and MDS parsers; needs atheris:  python fuzz.py tar|mds -max_total_time=60

Any input must give rows, bad rows or a DataError. Keep what it finds as a case in the format's tests.
"""

import json
import struct
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sis_datasets"]):
    from sis_datasets import DataError
    from sis_datasets.sources.base import Reading
    from sis_datasets.sources.items import read_item
    from sis_datasets.sources.registry import SOURCES
    from sis_datasets.transport.source import SourceFile

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.data import tar_bytes  # noqa: E402

kind, scratch = sys.argv.pop(1), tempfile.TemporaryDirectory()
seeds, target = Path(scratch.name, "seeds"), Path(scratch.name, f"a.{kind}")


def mds_bytes(fields):
    names = {"column_names": list(fields), "column_encodings": list(fields), "column_sizes": [None] * len(fields)}
    config, sample = (
        json.dumps(names).encode(),
        struct.pack(f"<{len(fields)}I", *map(len, fields.values())) + b"".join(fields.values()),
    )
    return struct.pack("<4I", 2, *(16 + len(config) + n * len(sample) for n in range(3))) + config + 2 * sample


def with_checksums(data):
    """Otherwise hardly any mutated header would get past its checksum."""
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return data


def one(data):
    target.write_bytes(with_checksums(data) if kind == "tar" else data)
    source = SOURCES["webdataset" if kind == "tar" else "mds"]
    with suppress(DataError):
        for rows in read_item(source, Reading(str(target), SourceFile(target.name))):
            rows.table.validate(full=True)


seeds.mkdir()
if kind == "tar":
    members = [
        ("ü" * 60 + ".json", '{"a": [1, {"b": null}]}'),
        ("b.txt", (tarfile.SYMTYPE, "c.mp")),
        ("c.mp", b"\x92\x01\x02"),
    ]
    for number, format in enumerate((tarfile.PAX_FORMAT, tarfile.GNU_FORMAT)):
        (seeds / str(number)).write_bytes(tar_bytes(members, format)[:4608])
else:
    fields = {
        "str": b"hi",
        "ndarray": bytes([8, 8, 1, 2, 7, 7]),
        "json": b'{"a": [1]}',
        "str_decimal": b"1.5",
        "int": bytes(8),
    }
    (seeds / "0").write_bytes(mds_bytes(fields))
    (seeds / "1").write_bytes(
        mds_bytes({"list[pil]": struct.pack("<6I", 0, 1, 14, 1, 1, 1) + b"L\0", "ndarray:uint8:2": b"ab"})
    )
atheris.Setup([*sys.argv, str(seeds)], one)
atheris.Fuzz()
