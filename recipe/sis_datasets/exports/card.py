"""Features as the header of a dataset card states them."""

from __future__ import annotations

import re
from typing import Any

from ..columns.features import LISTS, Feature, Features, kind


def card_fields(features: Features) -> list[dict[str, Any]]:
    """As `datasets` writes them into a card. Its own function would cost the second that its import takes."""
    return [{"name": name, **_described(feature)} for name, feature in features.items()]


def _described(feature: Feature) -> dict[str, Any]:
    name, details = kind(feature), {key: item for key, item in feature.items() if key != "_type"}
    if name == "struct":
        return {"struct": card_fields(feature)}
    if name == "Value":
        return details
    key = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", name).lower()
    if name in LISTS:
        item = _described(details.pop("feature"))
        return {key: next(iter(item.values())) if list(item) in (["dtype"], ["struct"]) else item, **details}
    if name == "ClassLabel":
        details["names"] = {str(number): label for number, label in enumerate(details["names"])}
    return {"dtype": {key: details} if details else key}
