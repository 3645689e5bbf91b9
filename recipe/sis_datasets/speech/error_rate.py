"""`ErrorRate`: how far a hypothesis is from a row's text."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..errors import SpecError
from ..steps.filter import value_at
from ..traits import StatesTypes, hashed_fields

_WITHIN_WORDS = "'’‘ʼ´`"


@dataclass(frozen=True)
class ErrorRate(StatesTypes):
    """
    A step of `map_func` that adds ``wer`` and ``cer``: the edits between two texts, as fractions of the reference. Both
    are null where a text is. An empty reference gives 0 or 1.

        [Transcribe("openai/whisper-small"), ErrorRate()]

    :param reference: a column; by default the row's text
    :param normalize: drop letter case and punctuation first
    """

    reference: str | None = None
    hypothesis: str = "hypothesis"
    _: KW_ONLY
    normalize: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.reference, str | None) or not isinstance(self.hypothesis, str):
            raise SpecError("ErrorRate: reference and hypothesis must name columns")
        if self.reference == self.hypothesis:
            raise SpecError(f"ErrorRate: {self.hypothesis!r} is both the reference and the hypothesis")
        object.__setattr__(self, "normalize", bool(self.normalize))

    def __sis_state__(self) -> dict[str, Any]:
        return hashed_fields(self)

    def _column_types(self) -> dict[str, Any]:
        return dict.fromkeys(("wer", "cer"), {"dtype": "float64", "_type": "Value"})

    def __call__(self, row: Mapping[str, Any]) -> dict[str, float | None]:
        texts = self._text(row, "reference", self.reference), self._text(row, "hypothesis", self.hypothesis)
        if texts[0] is None or texts[1] is None:
            return {"wer": None, "cer": None}
        said, heard = (normalized(text) if self.normalize else text.strip() for text in (texts[0], texts[1]))
        return {"wer": _rate(said.split(), heard.split()), "cer": _rate(said, heard)}

    def _text(self, given: Mapping[str, Any], option: str, column: str | None) -> str | None:
        from ..steps.values import Lazy

        row = Lazy.of(given)
        try:
            if column is None and not set(row.role_columns("text")) - {self.hypothesis}:
                raise KeyError(column)
            value = row.first_of("text") if column is None else value_at(row, column)
        except KeyError:
            lacking = "text" if column is None else f"column {column!r}"
            raise SpecError(f"there is no {lacking} among {row.names()}. Name a column with {option}=") from None
        if isinstance(value, list):
            raise SpecError(f"the {option} is a list. ErrorRate takes one row's text at a time")
        if not isinstance(value, str | None):
            raise SpecError(f"the {option} is {value!r:.60}, and no text")
        return value


def _rate(said: Sequence[str], heard: Sequence[str]) -> float:
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.distance(said, heard) / len(said) if said else float(bool(heard))


class _Unpunctuated(dict[int, str]):
    """For `str.translate`. A mark parts two words, unless it is an apostrophe, or of a script without spaces."""

    def __missing__(self, code: int) -> str:
        letter, category = chr(code), unicodedata.category(chr(code))
        if letter in _WITHIN_WORDS or category == "Cf":
            self[code] = ""
        elif category.startswith("P"):
            self[code] = "" if unicodedata.east_asian_width(letter) in "WF" else " "
        else:
            self[code] = letter
        return self[code]


_UNPUNCTUATED = _Unpunctuated()


def normalized(text: str) -> str:
    """As `ErrorRate` compares it: without letter case and punctuation. ``It's twenty-one.`` is ``its twenty one``."""
    folded = unicodedata.normalize("NFC", text).replace("İ", "i").casefold()  # which would keep its dot as a mark
    return " ".join(unicodedata.normalize("NFC", folded).translate(_UNPUNCTUATED).split())
