"""`Segment`: a long recording as rows that a model can take."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import SpecError
from ..steps.batched import check_seconds
from ..traits import CutsRecordings, StatesTypes, hashed_fields
from .extra import require

if TYPE_CHECKING:
    from ..audio.value import AudioValue
    from ..steps.values import Lazy

# What was said or heard in a whole recording does not hold for a segment.
_OF_THE_WHOLE = ("original_text", "normalized_text", "transcript", "transcription", "hypothesis", "wer", "cer")
_ENDS = ("end", "end_time")


@dataclass(frozen=True, kw_only=True)
class Segment(CutsRecordings, StatesTypes):
    """
    A step of `map_func` that cuts each recording at its pauses, by Silero's detector. The rows have the columns of a
    speech manifest, with a null text. What is no speech is left out.

        [Segment(max_seconds=20), Transcode(sampling_rate=16_000, format="ogg")]

    :param max_seconds: longer speech is cut at its longest pause
    :param min_seconds: shorter speech joins what follows within 2 s, or is left out
    """

    max_seconds: float = 30
    min_seconds: float = 0.5

    column, duration_column = "audio", "duration"  # as `Transcode` tells them

    def __post_init__(self) -> None:
        check_seconds("max_seconds", self.max_seconds)
        check_seconds("min_seconds", self.min_seconds or 1)
        if self.max_seconds is None or self.min_seconds is None or self.max_seconds < max(2 * self.min_seconds, 0.5):
            raise SpecError(
                "Segment: max_seconds must be at least 0.5, and twice min_seconds, so that speech can be cut"
            )
        for name in ("max_seconds", "min_seconds"):
            object.__setattr__(self, name, float(getattr(self, name)))
        require("Segment", "silero_vad", "onnxruntime")

    def __str__(self) -> str:
        return "Segment"

    def __sis_state__(self) -> dict[str, Any]:
        return hashed_fields(self)

    def _column_types(self) -> dict[str, Any]:
        texts = dict.fromkeys(("id", "recording", "speaker", "text"), {"dtype": "string", "_type": "Value"})
        return texts | dict.fromkeys(("start", "duration"), {"dtype": "float64", "_type": "Value"})

    def __call__(self, row: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        from ..audio.segments import SegmentValue
        from ..audio.value import AudioValue
        from ..columns.roles import USUAL_NAMES
        from ..steps.values import Lazy
        from .cuts import segments_of

        row = Lazy.of(row)
        if not row.role_columns("audio"):
            raise SpecError(f"there is no audio among the columns {row.names()}")
        if (value := row.first_of("audio")) is None:
            return
        audio = AudioValue.of(value)
        name, recording, offset = _place_of(row, audio)
        common = {"recording": recording} | ({} if row.role_columns("speaker") else {"speaker": None})
        texts = ["text", *filter(row.has, [*USUAL_NAMES["text"], *_OF_THE_WHOLE])]
        ends = [name for name in _ENDS if row.has(name) and isinstance(row[name], int | float)]
        durations = ["duration", *filter(row.has, [*row.role_columns("duration"), *USUAL_NAMES["duration"]])]
        for start, samples in segments_of(audio, self.min_seconds, self.max_seconds):
            key, seconds = f"{name}-{(offset + start) * 1000:08.0f}", len(samples.array) / samples.rate
            clip = SegmentValue(samples, key, audio.feature)
            times = {"start": offset + start, **dict.fromkeys(durations, seconds)}
            times |= dict.fromkeys(ends, offset + start + seconds)
            yield {"id": key, **common, **dict.fromkeys(texts), **times, "audio": clip}


def _place_of(row: Lazy, audio: AudioValue) -> tuple[str, str, float]:
    """The row's own name, its recording's, and its start in that. It may be a segment already."""
    from ..sources.files.recording_names import fit

    name, recording = row.first_of("name"), row.first_of("recording")
    if recording is not None:
        return str(recording if name is None else name), str(recording), float(row.first_of("start") or 0)
    if name is None and not audio["path"]:
        raise SpecError("the recording has no name. Give it a column id in a function before Segment")
    own = fit(os.path.splitext(audio["path"])[0].lstrip("/")) if name is None else "_".join(str(name).split())
    return own, own, 0
