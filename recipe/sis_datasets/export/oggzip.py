"""RETURNN's OggZip: NAME.zip with the clips under NAME/, and their list as a Python literal in NAME.txt."""

from __future__ import annotations

import json
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..audio import Transcode, codec
from ..audio.value import AudioValue
from ..columns.features import AUDIO, Feature, kind
from ..describe import digest
from ..errors import DataError
from ..sources.outputs.stored import Stored
from .journal import Journal
from .names import name_text, refuse_other

_TO_OGG = Transcode(format="ogg", duration_column="seconds")


def bucket_file(bucket: int) -> str:
    return f"bucket_{bucket}.zip"


def export_bucket(
    folder: Path,
    target: Path,
    *,
    audio_column: str | None,
    text_column: str | None,
    name_column: str | None,
    split: str | None,
    threads: int,
) -> bool:
    """False for a bucket without rows, which gets no zip since RETURNN refuses an empty one."""
    source = Stored(folder, split)
    if next(source.batches(0), None) is None:
        return False
    audio = source.column("audio", "audio_column", audio_column)
    text = source.column("text", "text_column", text_column)
    name = source.column("name", "name_column", name_column)
    feature = source.features[audio] if kind(source.features[audio]) == "Audio" else AUDIO
    identity = digest(json.dumps([source.fingerprint, audio, text, name]).encode())
    if target.exists():
        with zipfile.ZipFile(target) as archive:
            refuse_other(target, archive.comment.decode(), identity)
        return True

    def clip(row: int, values: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
        with source.at(row, values[name]):
            if not isinstance(values[text], str) or values[audio] is None:
                raise DataError(
                    f"it needs audio and a text, but its {text} is {values[text]!r:.60}"
                    if values[audio]
                    else "its audio is null"
                )
            data, seconds = _ogg(values[audio], feature)
            # The row's number keeps paths apart, so that the name can be cut down to harmless characters.
            file = f"{row:08d}-{re.sub(r'[^A-Za-z0-9_-]', '_', name_text(values[name]))[-80:]}.ogg"
            return {"text": values[text], "duration": seconds, "file": file, "seq_name": name_text(values[name])}, data

    with Journal(target, identity) as journal, ThreadPoolExecutor(threads) as pool:
        archive = zipfile.ZipFile(journal.file, "w")
        try:
            entries = _restore(archive, journal, target.stem)
            for first, batch in source.batches(len(entries)):
                rows, step = batch.select(list({audio: 0, text: 0, name: 0})).to_pylist(), []
                for entry, data in pool.map(clip, range(first, first + len(rows)), rows):
                    if entries.setdefault(entry["seq_name"], entry) is not entry:
                        raise DataError(
                            f"{source.folder}: the name {entry['seq_name']!r} is repeated."
                            " Choose a name_column of unique names"
                        )
                    archive.writestr(info := _member(f"{target.stem}/{entry['file']}"), data)
                    step.append([entry, info.header_offset, info.CRC, info.file_size])
                journal.step(step)
            archive.writestr(_member(f"{target.stem}.txt"), "[\n" + "".join(map(_literal, entries.values())) + "]\n")
            archive.comment = identity.encode()
        except BaseException:
            archive.fp = None  # or it would write its directory when collected
            raise
        archive.close()
        journal.publish(journal.file.tell())
    return True


def _ogg(value: Any, feature: Feature) -> tuple[bytes, float]:
    audio = AudioValue.of(value, feature)
    clip = audio.clip()
    as_cast = (feature.get("sampling_rate", clip.samplerate), feature.get("num_channels", clip.channels))
    if codec.form_of(clip) in ("ogg", "opus") and as_cast == (clip.samplerate, clip.channels):
        return audio.data(), clip.frames / clip.samplerate
    result = _TO_OGG({"audio": audio})
    return result["audio"]["bytes"], result["seconds"]


def _member(name: str) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name)  # dated 1980, so that the bytes never differ
    info.external_attr = 0o100644 << 16
    return info


def _restore(archive: zipfile.ZipFile, journal: Journal, stem: str) -> dict[str, dict[str, Any]]:
    entries = {}
    for entry, offset, crc, size in (record for step in journal.steps for record in step):
        info = _member(f"{stem}/{entry['file']}")
        info.header_offset, info.CRC, info.file_size, info.compress_size = offset, crc, size, size
        archive.filelist.append(info)
        entries[entry["seq_name"]] = entry
    return entries


def _literal(entry: dict[str, Any]) -> str:
    return f"{entry!r},\n"
