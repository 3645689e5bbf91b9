"""Warns where clips differ in sampling rate or channels, which a training takes for granted that they do not."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np

from ...columns.features import kind
from ...errors import BadValue
from .stored import Stored

log = logging.getLogger("sis_datasets")

_CLIPS, _LEAST = 1000, 8  # looked at in all, and at least in each bucket
_BYTES = 64 << 20
_STEP = 16


def warn_if_mixed(parts: Iterable[Stored], column: str | None = None) -> None:
    """Looks at the headers of clips that are spread evenly over each part."""
    from ...audio.info import from_headers

    parts = list(parts)
    forms: dict[tuple[int, int], str] = {}
    for stored in parts:
        name = column or stored.find("audio")
        if name is None or kind(stored.feature(name)) != "Audio":
            continue
        count = min(_CLIPS, _BYTES // stored.resolver.row_bytes([name])) // len(parts)
        rows = np.linspace(0, stored.rows - 1, min(max(count, _LEAST), stored.rows)).astype(int).tolist()
        for first in range(0, len(rows), _STEP):
            some = rows[first : first + _STEP]
            references = np.concatenate([stored.references(row, row + 1) for row in some], axis=1)
            for row, clip in zip(some, stored.resolver.batch(references, [name])[name].to_pylist()):
                with suppress(BadValue):  # for `verify --deep` to report
                    if info := clip and clip["bytes"] and from_headers(clip["bytes"]):
                        forms.setdefault((info.rate, info.channels), f"{stored.folder}, row {row}")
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
