"""MP4 and m4a. Of joined files, FFmpeg would read only the first."""

from __future__ import annotations

from .data import AudioStream, Data


def parts(data: Data) -> list[AudioStream]:
    starts, at = [0], 0
    while len(head := data.read(at, 16)) == 16:
        if at and head[4:8] == b"ftyp":
            starts.append(at)
        size = int.from_bytes(head[:4], "big")
        size = int.from_bytes(head[8:], "big") if size == 1 else size
        at = at + size if size >= 8 else data.size  # 0 is the rest of the file
    return [AudioStream([range(first, end)]) for first, end in zip(starts, [*starts[1:], data.size])]
