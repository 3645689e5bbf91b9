"""WebDataset: ``SPLIT/SPLIT-BUCKET-NUMBER.tar``, and for each split an index of its tars' row counts.

A sample is KEY.flac (or what else its audio is), KEY.txt, a member for each other column of bytes, and KEY.json.
"""

from __future__ import annotations

import datetime
import decimal
import json
import os
import re
import tarfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..audio.value import AudioValue
from ..columns import buffers
from ..columns.features import AUDIO, BINARY, LISTS, MEDIA, STRING, Feature, Features, kind
from ..columns.widen import widen_all
from ..errors import DataError
from ..outputs import BucketSplit
from ..outputs.corpus import ROLES
from ..sources.files.compression import SUFFIXES
from ..sources.files.members import MEDIA_KINDS, is_raw, type_of
from .card import card_fields
from .clips import extension
from .file_format import NamedBatch
from .names import Naming
from .options import WebDatasetOptions
from .places import place_of
from .published import Published
from .shard_format import ShardFeed, ShardFormat, ShardMark, ShardPlan, ShardRun
from .shard_sink import ShardSink

INDEX = "shardindex.json"
_BLOCK = 512
_END = bytes(2 * _BLOCK)
# A dot would end the key. The rest would leave the folder of someone who unpacks the tar, or be skipped by readers.
_UNSAFE = re.compile(r"[.%\\\x00-\x1f\x7f]|^/|/(?=/|\Z)|(?<![^/])_(?=_)")
_USTAR = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)  # mode 644, and no owner or time
_USTAR_SUM = sum(_USTAR[100:124]) + sum(_USTAR[136:148]) + 8 * ord(" ") + sum(_USTAR[156:])

Data = bytes | memoryview
Member = tuple[str, Data, Feature]  # the field, its bytes, and its type for `load_dataset`


def sink(out: str | os.PathLike[str], **options: Any) -> ShardSink:
    form = WebDataset(**options)
    return ShardSink(form, place_of(out, form.storage_options, form.retry))


class WebDataset(WebDatasetOptions, ShardFormat):
    @property
    def identity(self) -> str:
        columns = f"audio_column={self.audio_column!r}, text_column={self.text_column!r}"
        return f"WebDataset(shard_bytes={self.shard_bytes}, {columns}, name_column={self.name_column!r})"

    def roles(self) -> list[str]:
        return [role for role in ROLES if not getattr(self, f"{role}_column", None)]

    def folder(self, split: str) -> str:
        return split

    def naming(self, source: BucketSplit) -> Naming | None:
        self._members(Published(source, ()))
        return Naming.of(source, self.name_column) if self.name_column or source.find("name") else None

    def _members(self, published: Published) -> list[str | None]:
        """The columns of KEY.flac and KEY.txt."""
        chosen = {"audio": self.audio_column, "text": self.text_column}
        return [
            published.source.column(role, f"{role}_column", given) if given else published.find(role)
            for role, given in chosen.items()
        ]

    def name(self, plan: ShardPlan, run: ShardRun, number: int) -> str:
        return f"{run.published}/{run.published}-{run.bucket:05d}-{number:05d}.tar"

    def write(
        self, path: Path, feed: ShardFeed, source: BucketSplit, plan: ShardPlan, run: ShardRun, number: int
    ) -> Features:
        size, fields, published = 0, _Fields(plan.features), Published(source, plan.joined)
        with open(path, "wb", buffering=1 << 16) as file:
            while chunk := feed.peek():
                taken = 0
                for blocks in self._samples(chunk, published, run.bucket, fields):
                    length = sum(map(len, blocks))
                    if size and size + length + len(_END) > self.shard_bytes:
                        break
                    file.writelines(blocks)
                    size, taken = size + length, taken + 1
                feed.take(taken)
                if taken < chunk.rows:
                    break
            file.write(_END)
        return fields.features()

    def _samples(self, chunk: NamedBatch, published: Published, bucket: int, fields: _Fields) -> Iterator[list[Data]]:
        # In slices, since a small tar may take only the first rows of a large chunk.
        for at in range(0, chunk.rows, 1024):
            batch = chunk.batch.slice(at, 1024)
            columns, rest = _columns(batch, published.features, *self._members(published))
            for index, (values, *members) in enumerate(zip(rest, *columns), at):
                row = chunk.first + index
                name = chunk.names[index] if chunk.names else f"{bucket:05d}-{row:09d}"
                try:
                    yield _sample(name, [member for member in members if member], values, fields)
                except DataError:
                    with published.source.at(row, name):
                        raise

    def fields(self, chunks: Iterator[NamedBatch], source: BucketSplit, plan: ShardPlan, run: ShardRun) -> Features:
        fields, published = _Fields(plan.features), Published(source, plan.joined)
        for chunk in chunks:
            deque(self._samples(chunk, published, run.bucket, fields), maxlen=0)
        return fields.features()

    def indexes(self, split: str) -> list[str]:
        return [f"{split}/{INDEX}"]

    def join(self, plan: ShardPlan, splits: dict[str, list[ShardMark]]) -> tuple[dict[str, Any], dict[str, bytes]]:
        data_files = [{"split": name, "path": f"{name}/*.tar"} for name in splits]
        indexes = {f"{name}/{INDEX}": _index(name, shards) for name, shards in splits.items()}
        features: Features = {}
        for shard in (shard for shards in splits.values() for shard in shards):
            features = widen_all(features, shard.fields or {})
        # Without them, `load_dataset` keeps only the columns of the first five samples.
        info = {"features": card_fields(features | {"__key__": STRING, "__url__": STRING})}
        return {"configs": [{"config_name": "default", "data_files": data_files}], "dataset_info": info}, indexes


class _Fields:
    """The members of one tar's samples, and the keys of their JSON."""

    def __init__(self, columns: Features) -> None:
        self._columns = columns
        self.members: dict[str, Feature] = {}
        self.keys: dict[str, None] = {}

    def features(self) -> Features:
        inner = self._columns.get("json", {})
        known = (inner if kind(inner) == "struct" else {}) | self._columns
        in_json = {key: _in_json(known[key]) for key in self.keys if key in known}
        return self.members | ({"json": in_json} if in_json else {})


def _in_json(feature: Feature) -> Feature:
    """The type that a value has once it has been JSON."""
    name = kind(feature)
    if name == "struct":
        return {key: _in_json(item) for key, item in feature.items()}
    if name in LISTS:
        return {**feature, "feature": _in_json(feature["feature"])}
    is_spelled = name == "Value" and feature["dtype"].startswith(("date", "time", "duration", "decimal"))
    return STRING if is_spelled else feature


def _index(split: str, shards: list[ShardMark]) -> bytes:
    """In the form of WebDataset's indexed reader, wids."""
    listed = [{"url": s.name.rpartition("/")[2], "nsamples": s.rows, "filesize": s.size} for s in shards]
    index = {"__kind__": "wids-shard-index-v1", "wids_version": 1, "name": split, "shardlist": listed}
    return json.dumps(index, indent=1).encode() + b"\n"


def _escaped(text: str) -> str:
    """`urllib.parse.unquote` undoes it."""
    return _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", text)


def _columns(
    batch: pa.RecordBatch, features: Features, audio: str | None, text: str | None
) -> tuple[list[list[Member | None]], list[dict[str, Any]]]:
    """For each column that becomes members, each row's. And for each row, the values of the other columns."""
    columns, others = [], []
    for name, array in zip(batch.schema.names, batch.columns):
        field = ".".join(map(_escaped, name.split("."))).replace("/", "%2F")
        is_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
        if kind(features[name]) in MEDIA or (name == audio and _is_file(array.type)):
            media = kind(features[name])
            columns.append(
                _media(array, None if name == audio else field, {"_type": media} if media in MEDIA else AUDIO)
            )
        elif buffers.is_bytes(array.type) and (name == text or not is_text):
            field = "txt" if is_text else field if is_raw(field) and field.lower() not in SUFFIXES else f"{field}.bin"
            media = MEDIA_KINDS.get(type_of(field)[0], "")
            feature = STRING if is_text else {"_type": media} if media else BINARY
            columns.append([None if data is None else (field, data, feature) for data in _values(array)])
        elif name != "__url__":
            others.append(name)
    return columns, batch.select(others).to_pylist() if others else [{} for _ in range(batch.num_rows)]


def _is_file(dtype: pa.DataType) -> bool:
    return pa.types.is_struct(dtype) and {field.name for field in dtype} == {"bytes", "path"}


def _media(array: pa.Array, field: str | None, feature: Feature) -> list[Member | None]:
    children = dict(zip((child.name for child in array.type), array.flatten()))
    members: list[Member | None] = []
    for data, path in zip(_values(children["bytes"]), children["path"].to_pylist()):
        if data is None and path:
            data = AudioValue(None, path).data()
        ending = "" if data is None else extension(data, path)
        whole = ending if field is None else field if f".{field}".endswith(f".{ending}") else f"{field}.{ending}"
        members.append(None if data is None else (whole, data, feature))
    return members


def _values(array: pa.Array) -> list[Data | None]:
    """Without a copy."""
    data, offsets = memoryview(array.buffers()[2] or b"").cast("B"), buffers.offsets_of(array).tolist()
    valid = buffers.valid_mask(array)
    return [data[a:b] if valid is None or valid[i] else None for i, (a, b) in enumerate(zip(offsets, offsets[1:]))]


def _sample(name: str, members: list[Member], values: dict[str, Any], fields: _Fields) -> list[Data]:
    if not name:
        raise DataError("a sample's key cannot be empty")
    key = _escaped(name)
    if values.get("__key__") == key:
        del values["__key__"]
    inner = values.get("json")
    if isinstance(inner, dict) and not inner.keys() & values.keys():  # of a tar, which so comes out as it went in
        values = {**values.pop("json"), **values}
    fields.members.update((field, feature) for field, _, feature in members)
    fields.keys.update(dict.fromkeys(values))
    if values or not members:
        members.append(("json", _JSON.encode(values).encode(), {}))
    if len({field.lower() for field, _, _ in members}) < len(members):
        raise DataError(f"two of its columns would be one member: {[field for field, _, _ in members]}")
    blocks: list[Data] = []
    for field, data, _ in members:
        blocks += _header(f"{key}.{field}", len(data)), data, bytes(-len(data) % _BLOCK)
    return blocks


def _as_json(value: Any) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | datetime.timedelta):
        return str(value)
    raise DataError(f"JSON cannot hold the {type(value).__name__} inside one of its columns. Export Parquet instead")


_JSON = json.JSONEncoder(ensure_ascii=False, default=_as_json)


def _header(name: str, size: int) -> bytes:
    """`tarfile` takes longer for the usual header than the disk does for a clip."""
    if len(name) > 100 or not name.isascii():
        info = tarfile.TarInfo(name)
        info.size = size
        return info.tobuf(tarfile.PAX_FORMAT, "utf-8")
    named, sized = name.encode(), b"%011o\0" % size
    checksum = b"%06o\0 " % (_USTAR_SUM + sum(named) + sum(sized))
    return b"".join([named.ljust(100, b"\0"), _USTAR[100:124], sized, _USTAR[136:148], checksum, _USTAR[156:]])
