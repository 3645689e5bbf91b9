"""A source, a step and an export from outside the package. docs/extending.md walks through them."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from sis_datasets.extend import Exporter, Source, Step


@dataclass
class Dialogues(Source):
    """Files with a line `SPEAKER: TEXT` for each turn."""

    folder: str

    def files(self):
        return [f"{self.folder}/*.dialogue"]

    def read(self, path):
        for number, line in enumerate(Path(path).read_text().splitlines()):
            speaker, _, text = line.partition(": ")
            yield {"id": f"{Path(path).stem}-{number}", "speaker": speaker, "text": text}


@dataclass
class Sentences(Step):
    """A row for each sentence of at least `min_words`."""

    min_words: int = 1

    def __call__(self, row):
        for number, sentence in enumerate(row["text"].split(".")):
            if len(sentence.split()) >= self.min_words:
                yield {"id": f"{row['id']}-{number}", "text": sentence.strip()}


class Table(Exporter):
    filename = "sentences.csv"
    columns = ["speaker", "text"]

    def write(self, rows, file):
        lines = io.StringIO()
        csv.writer(lines).writerows([row["name"], row["speaker"], row["text"]] for row in rows)
        file.write(lines.getvalue().encode())

    def join(self, parts, file):
        file.write(b"name,speaker,text\r\n")
        super().join(parts, file)


# For the command, which takes MODULE:NAME.
source, step, table = Dialogues("dialogues"), Sentences(min_words=2), Table()
