from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import formats
from ..errors import BadValue, SpecError
from ..spec import check_choice, check_count
from ..traits import StatesTypes, hashed_fields

if TYPE_CHECKING:
    from .value import AudioValue


@dataclass(frozen=True, kw_only=True)
class Transcode(StatesTypes):
    """
    A `map_func` that brings an audio column to one rate, channel count and format. It gives the same bytes on
    every call, and passes audio that already has that form through untouched.

    :param column: the column to read
    :param sampling_rate: in Hz; None keeps each clip's, or that of a cast
    :param num_channels: None keeps each clip's, or that of a cast
    :param format: ``wav``, ``flac``, ``ogg`` (Vorbis) or ``opus``; None keeps these and turns others into flac
    :param quality: for ogg and opus, from 0.0 (smallest) to 1.0 (best)
    :param output_column: where the result goes; `column` then stays, unless `remove_columns` names it
    :param duration_column: a new column of seconds, which the statistics sum up
    """

    column: str = "audio"
    sampling_rate: int | None = None
    num_channels: int | None = None
    format: str | None = None
    quality: float | None = None
    output_column: str | None = None
    duration_column: str | None = None

    def __post_init__(self) -> None:
        check_count("sampling_rate", self.sampling_rate)
        check_count("num_channels", self.num_channels)
        if isinstance(self.format, str):
            object.__setattr__(self, "format", self.format.lower())
        check_choice("format", self.format, None, "wav", "flac", "ogg", "opus")
        if self.quality is not None:
            if self.format not in ("ogg", "opus") or not 0 <= self.quality <= 1:
                raise SpecError("quality runs from 0.0 to 1.0, and needs format='ogg' or 'opus'")
            object.__setattr__(self, "quality", float(self.quality))
        if self.format == "opus":
            check_choice("with Opus, sampling_rate", self.sampling_rate, None, 8000, 12000, 16000, 24000, 48000)
        if self.output_column == self.column:
            object.__setattr__(self, "output_column", None)

    def __sis_state__(self) -> dict[str, Any]:
        return hashed_fields(self)

    def _column_types(self) -> dict[str, Any]:
        return {self.duration_column: {"dtype": "float64", "_type": "Value"}} if self.duration_column else {}

    def __call__(self, row: Mapping[str, Any]) -> dict[str, Any]:
        from .value import AudioValue

        if self.column not in row:
            raise SpecError(f"Transcode: there is no column {self.column!r}, only {list(row)}. Set column=")
        value = row[self.column]
        if isinstance(value, list):
            raise SpecError("Transcode takes one row at a time. Leave batched out of map_opts")
        audio, seconds = (None, None) if value is None else self._convert(AudioValue.of(value))
        result: dict[str, Any] = {self.output_column or self.column: audio}
        return result | ({self.duration_column: seconds} if self.duration_column else {})

    def _convert(self, audio: AudioValue) -> tuple[AudioValue, float]:
        from . import codec
        from .value import AudioValue

        sound = audio.sound()
        asked = {"sampling_rate": self.sampling_rate, "num_channels": self.num_channels}
        feature = {**audio.feature, **{key: value for key, value in asked.items() if value}}
        rate, channels = feature.get("sampling_rate", sound.rate), feature.get("num_channels", sound.channels)
        form = self.format or sound.form or "flac"
        if form == "opus" and rate not in codec.OPUS_RATES:
            if "sampling_rate" in feature:
                raise BadValue(f"Opus cannot hold {rate} Hz. Set format=")
            rate = next((opus for opus in codec.OPUS_RATES if opus > rate), 48000)
        same_samples = (rate, channels) == (sound.rate, sound.channels)
        blocks = sound.blocks("int16" if same_samples and sound.subtype == "PCM_16" else None)
        if same_samples and sound.encoded and (form, self.quality) == (sound.form, None):
            # Decoded though it passes through, so that a damaged clip is found now and not in training.
            return AudioValue(audio.data(), audio["path"], feature), sum(map(len, blocks)) / rate
        if sound.subtype in ("FLOAT", "DOUBLE") and form != "wav" and not formats.follows_0_2():
            blocks = codec.within_scale(blocks)
        blocks = (codec.with_channels(block, channels) for block in blocks)
        if rate != sound.rate:
            blocks = codec.resampled(blocks, sound.rate, rate)
        depth = codec.depth_for(sound.subtype, form)
        data, frames = codec.encode_blocks(blocks, rate, channels, form, depth, self.quality)
        return AudioValue(data, audio.renamed(form), feature), frames / rate
