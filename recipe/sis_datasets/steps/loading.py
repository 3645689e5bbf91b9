"""A source's loader as the first of the row functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..columns.build import Media
from ..columns.features import MEDIA, Features, kind
from ..errors import DataError, SourceError
from ..sources.base import LOAD, Loader
from .failures import Unloadable
from .values import Lazy


@dataclass
class Loading:
    loader: Loader
    features: Features | None  # as declared for the source
    columns: Sequence[str] | None

    def __call__(self, row: Lazy) -> str | None:
        """Returns the reason if the row is dropped."""
        if row.get(LOAD) is None:  # the source has loaded it
            row.pop(LOAD, None)
            return None
        try:
            loaded = self.loader(row)
        except (DataError, SourceError) as error:
            raise Unloadable(str(error)) from error
        if isinstance(loaded, str):
            return loaded
        wanted = self.columns or self.features
        for name, value in loaded.items():
            if wanted and name not in wanted:
                continue
            if isinstance(value, Media) and self.features and kind(self.features[name]) in MEDIA:
                value.feature = self.features[name]
            row[name] = value
        del row[LOAD]
        return None
