"""The one rule that finds a row's name, text, speaker, duration and audio among its columns."""

from __future__ import annotations

from ..errors import SpecError
from .features import Features, kind

USUAL_NAMES = {
    "name": ("id", "__key__"),
    "text": ("text", "txt", "sentence"),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "duration": ("duration", "seconds"),
    "audio": ("audio",),
}


def find(role: str, features: Features) -> str | None:
    """The column that plays `role`, if there is one."""
    names = [name for name in USUAL_NAMES[role] if name in features]
    if role == "audio":
        names += [name for name, feature in features.items() if kind(feature) == "Audio"]
    if role == "duration":
        names = [name for name in names if _is_number(features, name)]
    return next(iter(names), None)


def require(role: str, features: Features, option: str, given: str | None) -> str:
    """:param given: the user's choice, made with the option called `option`"""
    name = given or find(role, features)
    if name is None or name not in features:
        raise SpecError(f"{option} must name one of the columns {list(features)}, not {given!r}")
    return name


def _is_number(features: Features, name: str) -> bool:
    return kind(features[name]) == "Value" and features[name]["dtype"].startswith(("float", "int", "uint"))
