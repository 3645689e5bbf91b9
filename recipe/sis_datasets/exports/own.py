"""A user's `Exporter` as a format."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from ..describe import Description, name_of
from ..errors import FunctionError, SisDatasetsError, SpecError
from ..extend import Exporter
from ..outputs import BucketSplit
from ..reach import Reach
from ..reach.accidents import SteadyState
from ..store.versions import hashed, look_at
from .file_format import BucketWriter, FileFormat, NamedBatch
from .file_sink import FileSink
from .names import Naming
from .options import check_exporter


def sink(out: Path, exporter: Exporter) -> FileSink:
    return FileSink(OwnFormat(exporter, out), out)


class OwnFormat(FileFormat):
    def __init__(self, exporter: Exporter, out: Path) -> None:
        check_exporter(exporter)
        self.exporter, self.joined = exporter, exporter.filename
        description, reach = Description(SteadyState()), Reach()
        options = description.text(exporter)
        reach.add(description.met)
        reach.add_arguments(description)
        data_files = sorted(path for path in reach.data_files if not Path(path).is_relative_to(out.resolve()))
        # Parts that other options, code or data files have written are not used.
        self.version = [options, reach.parts, [hashed(look_at(path)).digest for path in data_files]]

    def writer(self, source: BucketSplit, stem: Path) -> BucketWriter:
        return _OwnWriter(source, self)

    def join(self, out: Path, parts: list[Path], lacking: list[int], file: BinaryIO) -> None:
        with _as_users_code(f"{name_of(self.exporter)}.join"):
            self.exporter.join(parts, _lent(file))


class _OwnWriter(BucketWriter):
    def __init__(self, source: BucketSplit, form: OwnFormat) -> None:
        self._exporter = exporter = form.exporter
        if exporter.columns is None:
            self._keys = {"original_name" if column == "name" else column: column for column in source.features}
        else:
            self._keys = {key: source.roles.resolve(key) for key in exporter.columns if key != "name"}
        if absent := [key for key, column in self._keys.items() if not source.roles.has(column)]:
            raise SpecError(
                f"{source.folder}: {name_of(exporter)} needs {absent}, but there are {list(source.features)}"
            )
        naming = Naming.of(source, None) if source.find("name") else None
        super().__init__(source, naming, list(self._keys.values()), form.version)

    def write(self, chunk: NamedBatch, file: BinaryIO, notes: Sequence[Any]) -> None:
        names: Sequence[str | None] = chunk.names if self.naming else (None,) * chunk.rows
        columns = [names, *(chunk.batch[name].to_pylist() for name in self._keys.values())]
        rows = [dict(zip(["name", *self._keys], values)) for values in zip(*columns)]
        where = f"{self.source.folder}, rows {chunk.first} to {chunk.first + chunk.rows - 1}"
        with _as_users_code(f"{where}: {name_of(self._exporter)}.write"):
            self._exporter.write(rows, _lent(file))


class _KeptOpen:
    """Stands for a file that the user's code may close, as `io.TextIOWrapper` does unasked."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def close(self) -> None:
        self._file.flush()


def _lent(file: BinaryIO) -> BinaryIO:
    return cast(BinaryIO, _KeptOpen(file))


@contextmanager
def _as_users_code(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        is_the_disks = isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError)
        if isinstance(error, SisDatasetsError) or is_the_disks:
            raise
        raise FunctionError(f"{what} failed: {type(error).__name__}: {error}\n{traceback.format_exc()}") from error
