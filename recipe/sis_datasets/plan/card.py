"""The configs and features in a dataset card."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from ..columns.features import Features, normal
from ..errors import SpecError
from .patterns import by_split


class Config(NamedTuple):
    data_files: dict[str, list[str]] | None = None
    data_dir: str | None = None
    options: dict[str, Any] = {}
    features: Features | None = None


def read_config(text: str | None, name: str | None, where: str) -> Config:
    if text is None and name is None:
        return Config()
    import yaml

    found = re.match(r"\s*---[ \t]*\r?\n(.*?)\r?\n---", text or "", re.DOTALL)
    try:
        card = (yaml.safe_load(found[1]) if found else None) or {}
        configs = {str(config["config_name"]): config for config in card.get("configs") or ()}
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise SpecError(f"{where}: the card's header cannot be read: {error!r}") from None
    if name is None:
        defaults = [n for n, config in configs.items() if len(configs) == 1 or n == "default" or config.get("default")]
        if configs and len(defaults) != 1:
            raise SpecError(f"{where}: give a name, one of {list(configs)}")
        name = defaults[0] if defaults else "default"
    if name not in (configs or ["default"]):
        raise SpecError(f"{where}: there is no config {name!r}, only {list(configs) or ['default']}")
    config = configs.get(name, {})
    data_files = by_split(config["data_files"]) if config.get("data_files") else None
    data_dir = config.get("data_dir")
    for pattern in [data_dir or "", *(pattern for patterns in (data_files or {}).values() for pattern in patterns)]:
        if pattern.startswith(("pipe:", "/", "~")) or "://" in pattern or ".." in re.split(r"[/{},]", pattern):
            raise SpecError(f"{where}: {pattern!r} lies outside the dataset. A card may only name its own files")
    options = {
        k: v for k, v in config.items() if k not in ("config_name", "data_files", "data_dir", "default", "features")
    }
    return Config(data_files, data_dir, options, _features(card, config, name, where))


def _features(card: dict[str, Any], config: dict[str, Any], name: str, where: str) -> Features | None:
    infos = card.get("dataset_info") or []
    infos = [
        info
        for info in (infos if isinstance(infos, list) else [infos])
        if str(info.get("config_name", "default")) == name
    ]
    if not (listed := config.get("features") or (infos and infos[0].get("features"))):
        return None
    import datasets

    try:
        info = datasets.DatasetInfo._from_yaml_dict({"features": listed})
    except (ValueError, TypeError, KeyError) as error:
        raise SpecError(f"{where}: the card's features cannot be read ({error!r}). Give `features` yourself") from None
    return {column: normal(feature) for column, feature in info.features.to_dict().items()}
