"""
Inputs that release 0.2.0 read otherwise than today's code does. Both run this file, so it must not change.

    python tests/release/write.py ../release-0.2.0 0.2.0 misread
"""

import numpy as np

from release.cases import SOURCES, Case, shout, train
from sis_datasets import Filter, Lookup
from sis_datasets.audio import Transcode

TINY = {"max_shard_size": 1000}


def first_rows(dataset):
    return dataset.select(range(5))


CASES = {
    "missing": Case("csv", train("missing/*.csv"), TINY),
    "quotes": Case("csv", train("quotes/*.tsv"), TINY),
    "dots": Case("webdataset", train("dots/*.tar"), TINY),
    "cookie": Case("webdataset", {"data_files": f"pipe:env C=sesame cat {SOURCES}/dots/{{0..3}}.tar"}, TINY),
    "one-bucket": Case("parquet", train("*.parquet"), {"transform": first_rows, "concurrent": 2}, b'"put"'),
    "float32": Case("parquet", train("*.parquet"), {"map_func": Filter([("score", "<=", 0.1)]), **TINY}),
    "lookup": Case(
        "parquet", train("*.parquet"), {"map_func": [Lookup(f"{SOURCES}/snr.csv", key="id", on="id"), shout], **TINY}
    ),
    "loud": Case("audiofolder", {"data_dir": f"{SOURCES}/loud"}, {"map_func": Transcode(format="flac"), **TINY}),
    "milliseconds": Case("audiofolder", {"data_dir": f"{SOURCES}/loud"}, TINY),
    "late": Case("audiofolder", {"data_dir": f"{SOURCES}/late"}, {"map_func": Transcode(format="wav"), **TINY}),
}


def write_sources(folder):
    import io

    import pyarrow as pa
    import soundfile

    from support import codecs, data

    soundfile.write(loud := io.BytesIO(), np.sin(np.arange(4000)) * 9000, 8000, "FLOAT", format="WAV")
    noise = np.random.default_rng(0).integers(-9000, 9000, (4096, 1), np.int16)
    for file in range(4):
        ids = range(25 * file, 25 * file + 25)
        scores = pa.array([0.1, 0.05] * 12 + [0.5], pa.float32())
        members = [(f"{file}_{i}.take {i}.txt", f"clip {i} " * 9) for i in range(5)]
        files = {
            f"missing/{file}.csv": "id,snr,text\n" + "".join(f"{i},{i % 9 or 'NA'},{'so ' * 30}\n" for i in ids),
            f"quotes/{file}.tsv": "client_id\tpath\tsentence\n" + "".join(f'c\t{i}.mp3\t"{"Go " * 30}"\n' for i in ids),
            f"dots/{file}.tar": data.tar_bytes(members),
            f"{file}.parquet": data.parquet_bytes({"id": ids, "score": scores, "txt": [f"row {i} " * 9 for i in ids]}),
            f"loud/{file}.wav": loud.getvalue(),
            f"late/{file}.m4a": codecs.timed([(1, noise)], 8000, "mp4", "alac", picture=True),
        }
        data.write(folder, files)
    data.write(folder, {"snr.csv": "id,snr\n" + "".join(f"{i},{i % 9 or 'NA'}\n" for i in range(100))})
    data.write(folder, {"loud/metadata.csv": "file_name,duration\n" + "".join(f"{i}.wav,500\n" for i in range(4))})
