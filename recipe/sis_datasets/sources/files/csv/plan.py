"""CSV has no types, so a column that is text in one file is text in all. Planning finds out which those are."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....columns.features import NULL, STRING, Features
from ....errors import Ambiguous, DataError
from ....transport.source import SourceFile, is_remote
from ...base import Planning, Reading
from ...items import as_damage
from ..planned import forget_notes, reading_for
from . import reader as csv
from .numbers import Column
from .survey import Seen, judge_strays

log = logging.getLogger("sis_datasets")


@dataclass
class _Across:
    """One column in all files."""

    column: Column
    kinds: set[str] = field(default_factory=set)
    seen: Seen = Seen()
    stray_file: str = ""


def agree(
    files: Sequence[SourceFile], options: Mapping[str, Any], planning: Planning, features: Features | None = None
) -> dict[str, Any]:
    """The options by which each task types the columns alike, without a survey of its own."""
    columns: dict[str, _Across] = {}
    surveys = {}
    if any(is_remote(file.url) for file in files):
        log.info("reading all %d CSV files for their types. Declaring `features` saves that", len(files))
    for file in dict.fromkeys(file._replace(extra=None) for file in files):
        reading = reading_for(file, options, planning)
        reading.features = features
        if table := _surveyed(reading):
            surveys[table.key] = table.survey.to_json()
            _add(columns, table, file.url)
        planning.spool.release(file)
    draft = planning.draft()
    draft.write_text(json.dumps(surveys))
    forget_notes(planning)
    if features:
        return {"surveys": planning.keep(draft)}
    texts = [key for key, column in columns.items() if len(column.kinds) > 1 or STRING["dtype"] in column.kinds]
    for key in sorted(set(texts) - set(options.get("text_columns", ()))):
        judge_strays(columns[key].seen, columns[key].column, columns[key].stray_file)
    return {
        "text_columns": list(dict.fromkeys([*options.get("text_columns", ()), *texts])),
        "number_columns": [key for key, column in columns.items() if column.kinds in ({"int64"}, {"bool"})],
        "surveys": planning.keep(draft),
    }


def _surveyed(reading: Reading) -> csv.Table | None:
    try:
        with as_damage(reading.file.url):
            return csv.surveyed(reading)
    except Ambiguous as error:
        raise error.within(reading.file.url) from None
    except DataError:
        return None  # the bucket that reads the file reports its damage


def _add(columns: dict[str, _Across], table: csv.Table, url: str) -> None:
    for index, column in table.columns.items():
        across = columns.setdefault(column.name.lower(), _Across(column))
        seen, feature = table.survey.columns[index], table.features[column.name]
        if feature != NULL and not (column.knows_nan and "not finite" in (seen.fits or ())):
            across.kinds.add(feature["dtype"].replace("float", "int"))
        across.stray_file = across.stray_file or (url if seen.stray else "")
        summed = across.seen._replace(is_text=False).then(seen)
        across.seen = summed._replace(is_text=across.seen.is_text or seen.is_text)
