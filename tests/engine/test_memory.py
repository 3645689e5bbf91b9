"""Ten times the input takes about the same memory."""

import subprocess
import sys

from support import data

PEAK = """
import json, resource, sys, datasets, sis_datasets
options = {"data_files": sys.argv[2], "split": "train"}
if sys.argv[1] == "csv":
    options["features"] = datasets.Features(audio=datasets.Audio())
sis_datasets.prepare(
    sys.argv[1], out=sys.argv[2] + ".out", load_dataset_opts=options, num_proc=2, on_error="skip", max_bad_rows=10**6
)
own = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
stats = json.load(open(sys.argv[2] + ".out/stats.json"))
print(max(int(own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) // 1000, stats["rows"], stats["bad_rows"])
"""


def peak_rows_and_bad_rows(builder, file):
    return list(map(int, subprocess.check_output([sys.executable, "-c", PEAK, builder, file]).split()))


def test_a_table_of_audio_paths(tmp_path):
    (clip,) = data.write(tmp_path, {"a.wav": data.clip(10)})
    files = data.write(tmp_path, {f"{count}.csv": "audio\n" + f"{clip}\n" * count for count in (300, 3000)})
    (small, _, _), (large, rows, _) = (peak_rows_and_bad_rows("csv", file) for file in files)
    assert rows == 3000 and large - small < 100  # MB, of the 430 that the further clips have


def test_bad_rows(tmp_path):
    files = data.write(tmp_path, {f"{count}.jsonl": '{"n": 1}\n{oops\n' * count for count in (30_000, 300_000)})
    (small, _, _), (large, rows, bad) = (peak_rows_and_bad_rows("json", file) for file in files)
    assert rows == bad == 300_000 and large - small < 100  # MB, for blocks that the small file never fills


def test_json_rows_with_fields_of_their_own(tmp_path):
    (file,) = data.write(tmp_path, {"a.jsonl": "".join(f'{{"field{n}": {n}}}\n' for n in range(9000))})
    peak, rows, _ = peak_rows_and_bad_rows("json", file)
    assert rows == 9000 and peak < 600  # MB, of the 650 that the table has
