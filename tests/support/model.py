"""What chains of outputs should give, in plain Python. An output is a dict of lists of rows, by split."""

from collections import Counter
from typing import NamedTuple


class Row(NamedTuple):
    id: str
    text: str
    speaker: str
    seconds: float | None
    prefix: str = ""
    repeat: int = 0

    @property
    def name(self):
        return f"{self.prefix}{self.id}" + (f"~{self.repeat + 1}" if self.repeat else "")


def each_split(output, change):
    return {split: change(rows) for split, rows in output.items()}


def joined(outputs):
    splits = {}
    for output in outputs:
        for split, rows in output.items():
            splits.setdefault(split, []).extend(rows)
    return splits


def labelled(output, corpus):
    return each_split(output, lambda rows: [row._replace(prefix=f"{corpus}/{row.prefix}") for row in rows])


def mixed(rows, corpus, factor):
    """Each row keeps its name, and its new repeats take the next free numbers."""
    own, highest = [row for row in rows if row.prefix.startswith(f"{corpus}/")], Counter()
    for row in own:
        highest[row.prefix, row.id] = max(highest[row.prefix, row.id], row.repeat)
    repeats = []
    for row in own * (factor - 1):
        highest[row.prefix, row.id] += 1
        repeats.append(row._replace(repeat=highest[row.prefix, row.id]))
    return rows + repeats


def shorter(rows, seconds):
    return [row for row in rows if row.seconds is not None and row.seconds <= seconds]


def corrected(text):
    return text.replace("word 1", "corrected")


def with_corrections(rows):
    return [row._replace(text=corrected(row.text)) for row in rows]


def held_out(output, names, seconds, by):
    """Which rows are held out is a matter of chance, so this takes their names and checks what is promised."""
    dev = [row for row in output["train"] if row.name in names]
    train = [row for row in output["train"] if row.name not in names]
    assert sum(row.seconds for row in dev) >= seconds
    assert {by(row) for row in dev}.isdisjoint(map(by, train))
    return {**output, "train": train, "dev": dev}


def hours(rows):
    """None unless all rows have durations."""
    return None if any(row.seconds is None for row in rows) else sum(row.seconds for row in rows) / 3600
