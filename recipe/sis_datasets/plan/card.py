"""The configs and features of a dataset, from its card and the two files that `load_dataset` reads beside it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ..columns.features import Features, normal
from ..errors import SpecError
from .listing import Lister, join
from .patterns import by_split

_CARD, _HEADER, _INFOS = "README.md", ".huggingface.yaml", "dataset_infos.json"
_NO_OPTIONS = ("config_name", "data_files", "data_dir", "default", "features", "description", "version")


class Config(NamedTuple):
    data_files: dict[str, list[str]] | None = None
    data_dir: str | None = None
    options: dict[str, Any] = {}
    features: Features | None = None
    files_from_card: bool = False  # or else the user has named them
    rows: dict[str, int] = {}  # by split, as far as the card states them


class Card:
    def __init__(self, lister: Lister, folder: str) -> None:
        self._folder = folder
        front = re.match(r"\s*---[ \t]*\r?\n(.*?)\r?\n---", lister.text(join(folder, _CARD)) or "", re.DOTALL)
        header, self._infos = lister.rare_texts([join(folder, _HEADER), join(folder, _INFOS)])
        own = self._parsed(header, _HEADER)
        self._header = self._parsed(front and front[1], _CARD) | own
        self._where = join(folder, _HEADER if "configs" in own else _CARD)
        try:
            self._configs = {str(config["config_name"]): config for config in self._header.get("configs") or ()}
        except (KeyError, TypeError) as error:
            raise SpecError(f"{self._where}: the card's header cannot be read: {error!r}") from None

    def _parsed(self, text: str | None, file: str) -> dict[str, Any]:
        if not text:
            return {}
        import yaml

        try:
            return {**(yaml.safe_load(text) or {})}
        except (yaml.YAMLError, TypeError) as error:
            raise SpecError(f"{join(self._folder, file)}: the card's header cannot be read: {error!r}") from None

    def config(self, name: str | None) -> Config:
        name = self._checked(name or self._default())
        stated = self._configs.get(name, {})
        try:
            data_files = by_split(stated["data_files"]) if stated.get("data_files") else None
        except SpecError as error:
            raise error.within(self._where) from None
        data_dir = stated.get("data_dir")
        for pattern in [data_dir or "", *(pattern for patterns in (data_files or {}).values() for pattern in patterns)]:
            if pattern.startswith(("pipe:", "/", "~")) or "://" in pattern or ".." in re.split(r"[/{},]", pattern):
                raise SpecError(f"{self._where}: {pattern!r} lies outside the dataset. A card names only its own files")
        own, splits = self.for_other_files(name), (self._info(name) or {}).get("splits") or ()
        rows = {str(split.get("name")): split["num_examples"] for split in splits if "num_examples" in split}
        return Config(data_files, data_dir, own.options, own.features or self._described_features(name), True, rows)

    def for_other_files(self, name: str | None) -> Config:
        """What still holds where the user picks the files: the config's options, and no description of its rows."""
        name = self._checked(name) if name and self._configs else self._default()
        stated = self._configs.get(name or "", {})
        options = {key: value for key, value in stated.items() if key not in _NO_OPTIONS}
        return Config(options=options, features=self._from_yaml(stated.get("features")))

    def _default(self) -> str | None:
        configs = self._configs or {"default": {}}
        defaults = [
            name for name, own in configs.items() if len(configs) == 1 or name == "default" or own.get("default")
        ]
        return defaults[0] if len(defaults) == 1 else None

    def _checked(self, name: str | None) -> str:
        names = list(self._configs) or ["default"]
        if name is None:
            raise SpecError(f"{self._where}: give a name, one of {names}")
        if name not in names:
            raise SpecError(f"{self._where}: there is no config {name!r}, only {names}")
        return name

    def _info(self, name: str) -> dict[str, Any] | None:
        infos = self._header.get("dataset_info") or []
        listed = infos if isinstance(infos, list) else [infos]
        return next((info for info in listed if str(info.get("config_name", "default")) == name), None)

    def _described_features(self, name: str) -> Features | None:
        if (info := self._info(name)) is not None:
            return self._from_yaml(info.get("features"))
        where = join(self._folder, _INFOS)
        try:
            older = json.loads(self._infos or "{}")
            info = next(iter(older.values())) if len(older) == 1 and name == "default" else older.get(name, {})
            stated = info.get("features")
        except (ValueError, AttributeError) as error:
            raise SpecError(f"{where} cannot be read: {error!r}") from None
        return _features(lambda datasets: datasets.Features.from_dict(stated), where) if stated else None

    def _from_yaml(self, listed: Any) -> Features | None:
        if not listed:
            return None
        return _features(
            lambda datasets: datasets.DatasetInfo._from_yaml_dict({"features": listed}).features, self._where
        )


def _features(make: Callable[[Any], Any], where: str) -> Features:
    import datasets

    try:
        features = make(datasets)
    except (ValueError, TypeError, KeyError) as error:
        raise SpecError(f"{where}: its features cannot be read ({error!r}). Give `features` yourself") from None
    return {column: normal(feature) for column, feature in features.to_dict().items()}
