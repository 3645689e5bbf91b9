"""Warns where clips differ in sampling rate or channels, which a training takes for granted that they do not."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from ..columns.features import kind
from ..errors import BadValue
from .bucket_split import BucketSplit

log = logging.getLogger("sis_datasets")

_CLIPS, _LEAST = 1000, 8  # looked at in all, and at least in each bucket
_BYTES = 64 << 20
_STEP = 16


def warn_if_mixed(parts: Iterable[tuple[BucketSplit, str | None]]) -> None:
    """Looks at the headers of clips that are spread evenly over each part. A part comes with its column of audio."""
    from ..audio.info import from_headers

    parts = list(parts)
    forms: dict[tuple[int, int], str] = {}
    for part, name in parts:
        if name is None or kind(part.feature(name)) != "Audio":
            continue
        count = min(_CLIPS, _BYTES // part.resolver.row_bytes(part.roles.stored([name]))) // len(parts)
        rows = np.linspace(0, part.rows - 1, min(max(count, _LEAST), part.rows)).astype(int).tolist()
        for first in range(0, len(rows), _STEP):
            some = rows[first : first + _STEP]
            for row, clip in zip(some, part.at_rows(np.array(some), [name])[name].to_pylist()):
                with suppress(BadValue):  # for `verify --deep` to report
                    if info := clip and clip["bytes"] and from_headers(clip["bytes"]):
                        forms.setdefault((info.rate, info.channels), f"{part.folder}, row {row}")
    warn_of_forms(forms)


def warn_of_forms(forms: Mapping[tuple[int, int], str]) -> None:
    """:param forms: an example of each sampling rate and channel count"""
    if len(forms) < 2:
        return
    mixed = [word for i, word in enumerate(("sampling rates", "channel counts")) if len({f[i] for f in forms}) > 1]
    found = "; ".join(f"{rate} Hz, {channels} ch ({forms[rate, channels]})" for rate, channels in sorted(forms)[:6])
    log.warning(
        "the audio has mixed %s: %s. Transcode(sampling_rate=..., num_channels=...) makes it alike",
        " and ".join(mixed),
        found,
    )
