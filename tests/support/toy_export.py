"""A whole format: a line of `NAME LETTERS` for each row, in one file."""

from sis_datasets.export.base import BucketPart, Exporter
from sis_datasets.export.names import Naming


class Letters(Exporter):
    joined = "letters.txt"

    def part(self, source, stem):
        return LettersPart(Naming.of(source, None), [source.column("text", "text_column", None)])

    def join(self, out, parts, lacking):
        return None if lacking else (part.read_bytes() for part in parts)


class LettersPart(BucketPart):
    def write(self, chunk, file, notes):
        for name, text in zip(chunk.names, chunk.batch[0].to_pylist()):
            file.write(f"{name} {len(text)}\n".encode())
