"""
Reads outputs. No other code interprets a path, or knows a plain output from a view.

    output = Output.open("prepared")            # any output: a folder, a job's out_dirs, a list, a dict by corpus
    for part in output.split("train").parts:    # one split of one bucket
        name, text = part.find("name"), part.find("text")
        for first, batch in part.batches(0, [name, text]):
            print(part.names(first, batch, name), batch[text])
"""

from __future__ import annotations

from .bucket import Bucket
from .bucket_split import BucketSplit
from .output import NoOutput, Output
from .split import Split

__all__ = ["Bucket", "BucketSplit", "NoOutput", "Output", "Split"]
