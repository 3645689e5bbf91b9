"""A column that comes out of a function with nulls alone keeps the type that it went in with.

That is decided at a track's end, since the function may yet give the column's other rows another type.
"""

from __future__ import annotations

from ..columns.features import LISTS, NULL, Feature, Features, kind
from ..store.notes import Notes


def remember_types(notes: Notes, track: str, given: Features, result: Features) -> None:
    known = notes.null_types.get(track, {})
    both = (name for name, feature in result.items() if feature != given.get(name, feature) and name not in known)
    news = {name: given[name] for name in both if _filled(result[name], given[name]) != result[name]}
    if news:
        notes.null_types = {**notes.null_types, track: known | news}


def with_remembered_types(notes: Notes, track: str, features: Features) -> Features:
    known = notes.null_types.get(track, {})
    return {name: _filled(feature, known.get(name, NULL)) for name, feature in features.items()}


def _filled(feature: Feature, before: Feature) -> Feature:
    if feature == NULL:
        return before
    if kind(feature) in LISTS and kind(before) in LISTS:
        return {**feature, "feature": _filled(feature["feature"], before["feature"])}
    if kind(feature) == kind(before) == "struct":
        return {name: _filled(item, before.get(name, NULL)) for name, item in feature.items()}
    return feature
