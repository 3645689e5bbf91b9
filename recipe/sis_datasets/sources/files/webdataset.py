"""WebDataset: neighbouring tar members with one key make a row."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Iterator, Set
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from ... import formats
from ...columns import buffers
from ...columns.build import Built, build, strings
from ...columns.features import BINARY, STRING, kind
from ...columns.rows import BadRow, Rows
from ...columns.sift import grouped, sifted
from ...errors import Ambiguous, BadValue
from ..base import Reading
from . import members
from .base import HeldBytes
from .tar import Member, Tar

log = logging.getLogger("sis_datasets")
_COMPANION = re.compile(r"(^|/)(\._|\.DS_Store$|__MACOSX/|Thumbs\.db$|desktop\.ini$)")
_NOTE = re.compile(r"(?i:readme)(\.(md|txt|rst))?|(LICEN[CS]E|COPYING|NOTICE|CHANGELOG|AUTHORS)(\.(?i:md|txt|rst))?")
_FIELD_PART = re.compile(r"[^\W\d][\w-]*|\d{1,3}")  # as in KEY.left.jpg and KEY.0.jpg


@dataclass
class TarSample:
    number: int
    key: str
    fields: dict[str, Member] = field(default_factory=dict)
    size: int = 0
    end: int = 0  # the offset after its last member
    problem: str | None = None


def read(reading: Reading) -> Iterator[Rows]:
    size = len(reading.read_at.data) if isinstance(reading.read_at, HeldBytes) else None
    with closing(Tar(reading.path, reading.read_at, size, windowed=True)) as tar:
        for run in grouped(samples(tar, reading), lambda sample: sample.size + 64, reading.piece_bytes):
            reading.reached = tar.stored_offset(run[-1].end)
            if run[-1].number >= reading.start:
                yield rows_of(tar, run, reading)


def _keyed(found: Iterable[Member], url: str, by_last_dot: bool) -> Iterator[tuple[str, str, Member]]:
    """Key, field and member of all that are data."""
    note: tuple[str, str, Member] | None = None
    previous, strays = None, []
    for member in found:
        base = member.name.rpartition("/")[2]
        stem, _, suffix = base.partition(".")
        if by_last_dot and stem and "." in suffix:
            stem, suffix = _at_last_dot(base)
        key = member.name[: len(member.name) - len(base) + len(stem)]
        if _COMPANION.search(member.name) or (_NOTE.fullmatch(base) and not suffix):
            continue
        if not stem or not suffix:
            strays.append(member.name)
            continue
        if note and note[0] == key:  # README.txt beside README.wav is a transcript
            yield note
        elif key != previous and _NOTE.fullmatch(base):
            note = key, suffix, member
            continue
        note, previous = None, key
        yield key, suffix, member
    if strays and previous is None:
        raise BadValue(f"no member is named KEY.FIELD, as WebDataset needs. The first is {strays[0]}")
    if strays:
        log.warning("%s: %d members are not named KEY.FIELD and make no row, such as %s", url, len(strays), strays[0])


def _at_last_dot(name: str) -> tuple[str, str]:
    """A compression's ending stays with the one before it."""
    stem, *endings = name.rsplit(".", 2 if members.type_of(name.partition(".")[2])[1] else 1)
    return stem, ".".join(endings)


def samples(tar: Tar, reading: Reading) -> Iterator[TarSample]:
    key_ends = reading.options.get("key_ends")
    found = _samples(tar, reading, key_ends == "last_dot")
    return found if key_ends or formats.follows_0_2() else _refusing_dotted_names(found, set(reading.features or ()))


def _refusing_dotted_names(found: Iterator[TarSample], declared: set[str]) -> Iterator[TarSample]:
    """
    A key ends at its first dot, so `Dr. Doe.wav` would be the field ` Doe.wav` of the sample `Dr`. A true field with
    a dot is one that other samples have too, or a plain word in a sample that shares its other fields with them.
    """
    known = set(declared)
    first = None
    for sample in found:
        if first is None:
            first = sample
        elif sample.number == 1:
            _check_fields(first, declared | sample.fields.keys())
        if not known.issuperset(sample.fields):
            if known:
                _check_fields(sample, known)
            known.update(sample.fields)
        yield sample
    if first and sample is first:
        _check_fields(first, declared)


def _check_fields(sample: TarSample, others: Set[str]) -> None:
    is_apart = bool(others) and others.isdisjoint(sample.fields)
    for name, member in sample.fields.items():
        inner = _at_last_dot(f"key.{name}")[0].split(".")[1:]
        if inner and name not in others and (is_apart or not all(map(_FIELD_PART.fullmatch, inner))):
            raise Ambiguous(
                f"member {member.name} would be the field {name!r} of the sample {sample.key!r}, as a key ends at its"
                " first dot. Set key_ends='last_dot' if dots belong to the names, or else key_ends='first_dot'"
            )


def _samples(tar: Tar, reading: Reading, by_last_dot: bool) -> Iterator[TarSample]:
    seen: set[str] = set()
    sample = None
    for key, suffix, member in _keyed(tar.members(), reading.file.url, by_last_dot):
        if sample is None or key != sample.key:
            if sample:
                yield sample
            if key in seen:
                raise BadValue(
                    f"member {member.name} is apart from the earlier members of sample {key}, or repeats it."
                    " Pack the tar in name order (tar --sort=name)"
                    + ", or set key_ends='last_dot' if dots belong to the names"
                    * ("." in suffix)
                )
            sample = TarSample(len(seen), key)
            seen.add(key)
        column, sample.end = reading.spelled(suffix), member.offset + member.size
        if column in sample.fields or column in ("__key__", "__url__"):
            sample.problem = f"member {member.name} repeats the field {column} of its sample"
        try:
            sample.fields[column] = member = tar.resolved(member)
        except BadValue as error:
            sample.problem = str(error)
        sample.size += member.size if reading.wants(column) else 0
    if sample:
        yield sample


def rows_of(tar: Tar, run: list[TarSample], reading: Reading) -> Rows:
    def make(start: int, stop: int) -> Rows:
        part = run[start:stop]
        if problem := next((sample.problem for sample in part if sample.problem), None):
            raise BadValue(problem)
        keys = [sample.key for sample in part]
        names = dict.fromkeys(name for sample in part for name in sample.fields)
        built = {name: _column(tar, part, name, reading) for name in names if reading.wants(name)}
        built["__key__"] = strings(keys, "__key__"), STRING
        built["__url__"] = strings([reading.file.url] * len(part), "__url__"), STRING
        table = pa.Table.from_arrays([array for array, _ in built.values()], names=list(built))
        places = np.array([sample.number for sample in part])
        return Rows(table, {name: feature for name, (_, feature) in built.items()}, places, keys=keys)

    rows = sifted(make, [sample.number for sample in run], lambda index: run[index].key)
    return replace(rows, bad=tuple(_printable(bad) for bad in rows.bad)) if rows.bad else rows


def _printable(bad: BadRow) -> BadRow:
    return replace(bad, key=bad.key and bad.key.encode(errors="backslashreplace").decode())


def _column(tar: Tar, part: list[TarSample], name: str, reading: Reading) -> Built:
    found = [sample.fields.get(name) for sample in part]
    valid = None if all(found) else np.array([member is not None for member in found])
    wanted = (reading.features or {}).get(name)
    extension = members.type_of(name)[0]
    known = not formats.follows_0_1() or extension not in members.LATER_AUDIO
    media = members.MEDIA_KINDS.get(extension) if known else None
    if wanted and kind(wanted) != "struct":
        media = None if kind(wanted) == "Value" else kind(wanted) if media or members.is_raw(name) else None
    if members.is_raw(name) and wanted != STRING:
        array = _read_raw(tar, found, valid)
    else:
        values = [m and members.decode(m.name, name, tar.read(m), as_text=wanted == STRING) for m in found]
        if not media:
            return build(values, name, wanted)
        array = build(values, name, BINARY)[0]
    if not media:
        return array, BINARY
    paths = strings([f"{s.key.rpartition('/')[2]}.{name}" if m else "" for s, m in zip(part, found)], name)
    return buffers.struct(len(found), {"bytes": array, "path": paths}, valid), {"_type": media}


def _read_raw(tar: Tar, found: list[Member | None], valid: np.ndarray | None) -> pa.Array:
    """Straight from the file into the column's buffer."""
    sizes = [member.size if member else 0 for member in found]
    data = pa.allocate_buffer(sum(sizes))
    view, at = memoryview(data).cast("B"), 0
    for member, size in zip(found, sizes):
        if member:
            tar.read_into(member, view[at : at + size])
            at += size
    return buffers.joined(pa.binary(), sizes, data, valid)
