"""The usual names of the columns that play a role, and fields inside columns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .features import LISTS, MEDIA, Feature, Features, kind

USUAL_NAMES = {
    "name": ("id", "__key__"),
    "text": ("text", "txt", "sentence"),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "duration": ("duration", "seconds"),
    "audio": ("audio",),
    "recording": ("recording",),
    "start": ("start",),
    "channel": ("channel",),
}
_ALSO_AS_FIELDS = ("name", "text", "speaker", "duration")


def find(role: str, features: Features, *, nested: bool = False) -> str | None:
    """
    The column that plays `role`, if there is one.

    :param nested: if there is none, look into structs, for a name such as ``json.speaker``. See `values`
    """
    names = [name for name in USUAL_NAMES[role] if name in features]
    if role == "audio":
        names += [name for name, feature in features.items() if kind(feature) == "Audio"]
    if role in ("duration", "start"):
        names = [name for name in names if is_number(features[name])]
    if names or not nested or role not in _ALSO_AS_FIELDS:
        return next(iter(names), None)
    inner = ((name, find(role, feature)) for name, feature in features.items() if kind(feature) == "struct")
    return next((f"{name}.{field}" for name, field in inner if field), None)


def duration_column(features: Features, preferred: Iterable[str]) -> str | None:
    """The first of `preferred` that holds numbers, or else one of a usual name. It may be a field."""
    present = (name for name in preferred if path_of(name, features))
    numeric = (name for name in present if is_number(feature_at(name, features)))
    return next(numeric, None) or find("duration", features, nested=True)


def path_of(name: str, features: Features) -> list[str]:
    """The column and the fields inside it that `name` stands for. Empty if there is no such thing."""
    if name in features:
        return [name]
    for column, feature in features.items():
        inside = name.startswith(f"{column}.") and kind(feature) == "struct"
        rest = path_of(name[len(column) + 1 :], feature) if inside else []
        if rest:
            return [column, *rest]
    return []


def feature_at(name: str, features: Features) -> Feature:
    found: Any = features
    for step in path_of(name, features) or [name]:
        found = found[step]
    return found


def values(table: Any, name: str, features: Features) -> Any:
    """A column of an Arrow table or batch, or a field inside one."""
    column, *fields = path_of(name, features) or [name]
    found = table[column]
    for field in fields:
        found = found.flatten()[found.type.get_field_index(field)]
    return found


def moved_aside(name: str, features: Features) -> str:
    """What a source's own column is called once we need its name."""
    other = f"original_{name}"
    return moved_aside(other, features) if other in features else other


def is_number(feature: Feature) -> bool:
    return kind(feature) == "Value" and feature["dtype"].startswith(("float", "int", "uint"))


def is_bulky(feature: Feature) -> bool:
    """Media, bytes, arrays and lists of floats: what is only read where it is asked for."""
    name = kind(feature)
    if name == "struct":
        return any(map(is_bulky, feature.values()))
    if name in LISTS:
        return is_bulky(feature["feature"]) or str(feature["feature"].get("dtype")).startswith("float")
    return name in MEDIA or name.startswith("Array") or feature.get("dtype") in ("binary", "large_binary")
