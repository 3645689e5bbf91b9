"""Job arguments on their way into Sisyphus, into a hash, and out again in a worker."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from sisyphus import Path
from sisyphus.delayed_ops import DelayedBase

from ..describe import is_features, name_of
from ..errors import SpecError


@dataclass(frozen=True)
class FrozenFeatures:
    """Sisyphus cannot walk pyarrow's types, and would not hash the order of the columns."""

    text: str


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    value = change(value)
    if type(value) is dict:
        return {key: _mapped(item, change) for key, item in value.items()}
    return type(value)(_mapped(item, change) for item in value) if type(value) in (list, tuple) else value


def frozen(value: Any) -> Any:
    def freeze(item: Any) -> Any:
        if type(item) is dict and type(item.get("features")) is dict and _of_datasets(item["features"]):
            item = {**item, "features": _frozen_features(item["features"])}
        if is_features(item):
            return _frozen_features(item)
        return str(item) if type(item).__name__ == "NamedSplit" else item

    return _mapped(value, freeze)


def _of_datasets(features: dict[str, Any]) -> bool:
    return any(type(feature).__module__.startswith("datasets.") for feature in features.values())


def _frozen_features(features: Any) -> FrozenFeatures:
    from ..columns.features import declared

    return FrozenFeatures(json.dumps(declared(features)))


def thawed(value: Any) -> Any:
    def thaw(item: Any) -> Any:
        if not isinstance(item, FrozenFeatures):
            return item
        import datasets

        return datasets.Features.from_dict(json.loads(item.text))

    return _mapped(value, thaw)


def resolved(value: Any) -> Any:
    """With paths and other delayed values filled in. Only in a worker."""
    return thawed(_mapped(value, lambda item: item.get() if isinstance(item, DelayedBase) else item))


def known_early(value: Any) -> Any:
    """As far as it can be checked while a config is read."""

    def early(item: Any) -> Any:
        if type(item) is dict:
            return {k: v for k, v in item.items() if isinstance(v, Path) or not isinstance(v, DelayedBase)}
        return item.get_path() if isinstance(item, Path) else "delayed" if isinstance(item, DelayedBase) else item

    return _mapped(value, early)


def hashable(value: Any) -> Any:
    """Tuples as lists and `pathlib` paths as text, since they mean the same."""
    return _mapped(value, lambda v: list(v) if type(v) is tuple else str(v) if isinstance(v, PurePath) else v)


def check_importable(option: str, function: Any) -> None:
    name = name_of(function)
    if "<lambda>" in name or "<locals>" in name or name.startswith("__main__."):
        raise SpecError(
            f"{option} is {name}. Sisyphus hashes and stores a function by its name, so it cannot be a lambda, a nested"
            " function or part of __main__. Define it at the top of a recipe module, and bind values with partial"
        )
