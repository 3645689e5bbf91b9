"""A whole format: a line of `NAME LETTERS` for each row, in one file."""

from sis_datasets.extend import Exporter


class Letters(Exporter):
    filename = "letters.txt"
    columns = ["text"]

    def write(self, rows, file):
        for row in rows:
            file.write(f"{row['name']} {len(row['text'])}\n".encode())
