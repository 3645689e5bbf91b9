"""What a card says of how its files are read, and of how many rows they hold."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ...errors import DataError, SpecError
from ...hf.loading import builder_options
from ...plan import selection
from ...plan.downloads import only_a_part
from ...transport.source import SourceFile
from ..items import as_damage
from . import options
from .formats import SOURCES
from .parquet import reader as parquet


def check_rows(folder: str, splits: dict[str, list[SourceFile]], stated: dict[str, int], split: str | None) -> None:
    """`load_dataset` refuses fewer rows than the card states. Only Parquet tells them without being read."""
    wanted = {part.name for part in selection.parse(split)} if split else splits.keys()
    for name in (name for name in splits if name in wanted and name in stated):
        rows = 0
        with suppress(DataError), as_damage(folder):  # the bucket that reads a damaged file reports it
            for file in splits[name]:
                with open(file.url, "rb") as stream:
                    rows += parquet.metadata_of(stream).num_rows
            if rows < stated[name]:
                raise only_a_part(folder, f"its card gives the split {name} {stated[name]:,} rows, and it has {rows:,}")


def options_of(stated: dict[str, Any], builder: str, path: str) -> dict[str, Any]:
    """`load_dataset` passes over what its builder does not know. What it would follow and we cannot is refused."""
    stated = {
        key: value
        for key, value in stated.items()
        if key not in options.TUNING and (value is not None or key == "header")
    }
    own = (*SOURCES[builder].options, "filters") if builder in SOURCES else ()
    ours = {key: value for key, value in stated.items() if key in own}
    followed = {key: stated[key] for key in builder_options(builder, stated.keys() - ours.keys())}
    if builder not in SOURCES:
        return followed
    way_on = f"To read its files without the card, use the builder {builder!r} with data_files"
    if others := sorted(followed.keys() - {"columns"}):
        raise SpecError(f"{path}: the card's options {others} cannot be honoured for {builder} files. {way_on}")
    try:
        options.check(builder, own, ours)
    except SpecError as error:
        raise SpecError(f"{path}: in the card, {error}. {way_on}") from None
    return ours | followed
