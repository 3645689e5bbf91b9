"""What the tasks do for any source whose plan keeps a table of segments. Slow imports wait until they are needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...columns.rows import Rows
from ...errors import SpecError
from ...plan.found import Found, Item
from ...spec import Spec
from ...store.versions import Spans
from ...transport.source import SourceFile
from ..base import Builder, Loader, Planning, Preview, Reading
from . import parts
from .entries import Rules


def refuse_other_options(spec: Spec, builder: str, own: Sequence[str]) -> None:
    options = spec.source_options
    if "filters" in options:
        raise SpecError(f"{builder!r} takes no filters, since durations are known only later. Put a Filter in map_func")
    if unknown := sorted(options.keys() - {*own}) + ["name"] * bool(spec.name):
        listed = (" and " if len(own) == 2 else ", ").join(own)
        raise SpecError(f"{builder!r} has no option {', '.join(unknown)}. Its own are {listed}")


class SegmentSource(Builder):
    unit = "segment"
    same_columns = True
    lists_items = False
    has_segments = True
    name: str
    rules = Rules()

    def pieces(self, item: Item, weight: int, found: Found, planning: Planning) -> list[Item]:
        return parts.pieces(planning.tables, item, weight)

    def content(self, item: Item, options: Mapping[str, Any], tables: Path) -> Any:
        return parts.content(tables, item)

    def preview(self, items: Sequence[Item], tables: Path) -> Preview | None:
        return parts.preview(tables, items)

    def file_of(self, item: Item) -> SourceFile | None:
        return item if item.facts["is_file"] else None

    def plans_by(self, item: Item, options: Mapping[str, Any]) -> bool:
        return "stored" in item.facts

    def spans(self, reading: Reading) -> Spans | None:
        return reading.file.facts.get("stored")

    def reads_bytes(self, columns: Sequence[str] | None) -> bool:
        from .reading import wants_audio

        return wants_audio(columns)

    def read(self, reading: Reading) -> Iterator[Rows]:
        from .reading import read

        return read(reading, self.rules)

    def loader(self, options: Mapping[str, Any], spec: Spec, scratch: Path) -> Loader | None:
        from .loading import AudioLoader, Recordings

        is_wanted = self.reads_bytes(spec.load_opts.get("columns"))
        recordings = Recordings(self.rules, options["cwd"], scratch) if is_wanted else None
        return AudioLoader(recordings, options["manifests"])
