"""What can go wrong. Every message names the file, the place and the cause."""

from __future__ import annotations


class SisDatasetsError(Exception):
    """The base of all errors of this package."""

    names_way_on = False  # so that a job adds no advice of its own
    places: tuple[str, ...] = ()  # what `within` has added, the outermost first
    bare_message = ""  # and the message before that

    def within(self, place: str) -> SisDatasetsError:
        """Put `place` before the message, for callers that know more of the context."""
        self.bare_message, self.places = self.bare_message or str(self), (place, *self.places)
        self.args = (f"{place}: {self}",)
        return self

    def public_class(self) -> type[SisDatasetsError]:
        """For an error that is made anew from its message, as in a data loader. The private classes take more."""
        return next(kind for kind in type(self).__mro__ if kind.__module__ == __name__)

    def without_place(self, place: str) -> SisDatasetsError:
        """Undo `within`, for a caller to whom that place means nothing."""
        if place in self.places:
            self.places = tuple(other for other in self.places if other != place)
            self.args = (": ".join([*self.places, self.bare_message]),)
        return self


class SpecError(SisDatasetsError, ValueError):
    """The arguments are wrong, or differ from those that made the output."""


class SourceError(SisDatasetsError, OSError):
    """A source cannot be listed or fetched. Never a bad row."""


class DataError(SisDatasetsError):
    """A source file or one of its rows is damaged, or types conflict."""


class FunctionError(SisDatasetsError):
    """The user's function raised, or its worker died."""


class OutputError(SisDatasetsError):
    """An output cannot be written, or is unfinished or damaged."""


class NotFound(SourceError):
    """The source says that there is no such file."""


class BadValue(DataError):
    """A value cannot be stored. The row that holds it is a bad row."""


class MissingDecoder(SpecError):
    """An extra is not installed. That says nothing of the clip, so it is never a bad row."""


class CutOff(DataError):
    """A file ends before its data does."""


class BadHeader(DataError):
    """What describes a file's data is damaged."""


class Ambiguous(DataError):
    """A file can be read in two ways. Not a bad row, since an option settles it."""


class TypeConflict(DataError):
    """Two types have no common wider one. Not a bad row, since neither side is known to be the wrong one."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column
