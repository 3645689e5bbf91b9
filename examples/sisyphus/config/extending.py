"""A source, a step and an export of your own, over the files in dialogues/."""

import os

from sisyphus import tk
from speech.dialogues import Dialogues, Sentences, Table

from sis_datasets.jobs import ExportJob, TransformAndMapHuggingFaceDatasetJob


def py():
    source = Dialogues(os.path.abspath("dialogues"))
    sentences = TransformAndMapHuggingFaceDatasetJob(source, map_func=Sentences(min_words=2), concurrent=2)
    sentences.rqmt = {"cpu": 1, "mem": 2, "time": 1}
    tk.register_output("sentences.csv", ExportJob(sentences.out_dirs, Table()).out_file)
