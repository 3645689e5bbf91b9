"""
Writes the fixtures of a release: VERSION.tar.xz, and the digests of its shards as VERSION.json.

    git worktree add ../release-0.2.0 b525f5f
    python tests/release/write.py ../release-0.2.0 0.2.0

The archive holds sources/, finished/NAME and killed/NAME. Fixtures that are committed are never written again.
"""

import csv
import hashlib
import importlib
import io
import json
import multiprocessing
import os
import signal
import socket
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import soundfile

HERE = Path(__file__).resolve().parent
MODIFIED = 1_700_000_000  # plans hold the sources' times, and a tar keeps whole seconds exactly


def write_sources(folder):
    from support import data

    data.speech_tars(folder / "short", files=4, clips=6, seconds=0.1)
    # Repeated content makes files of several units that pack into next to nothing.
    clip = data.clip(0.01)
    long = io.BytesIO()
    soundfile.write(long, np.tile(data.samples_of(clip)[0], 1500), 8000, format="WAV")
    for file in range(2):
        members = [
            (f"{file}_{i}.{kind}", v) for i in range(20) for kind, v in (("wav", long.getvalue()), ("txt", f"clip {i}"))
        ]
        data.write(folder, {f"long/{file}.tar": data.tar_bytes(members)})
    rows = [{"id": i, "score": i / 4, "text": f'row {i}, "ä" ' + "and so on " * 1000} for i in range(500)]
    with open(folder / "table.csv", "w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)
    for file in range(2):
        data.write(folder, {f"{file}.jsonl": "".join(json.dumps(row) + "\n" for row in rows[file::2] * 2)})
    for file in range(4):
        ids = range(25 * file, 25 * file + 25)
        data.write(folder, {f"{file}.parquet": data.parquet_bytes({"id": ids, "text": [f"row {i} " * 9 for i in ids]})})
        lines = ["{cut off" if i == 40 else json.dumps({"id": i, "text": f"row {i} " * 9}) for i in ids]
        data.write(folder, {f"broken/{file}.jsonl": "\n".join(lines)})
    clips = {f"folder/{i:02d}.wav": data.clip(seed=i) for i in range(12)}
    listed = "".join(f"{i:02d}.wav,words of {i},speaker {i % 3}\n" for i in reversed(range(12)))
    data.write(folder, {**clips, "folder/metadata.csv": "file_name,text,speaker\n" + listed})
    recordings = "".join(f"r{i} /proc/self/cwd/sources/folder/{i:02d}.wav\n" for i in range(12))
    data.write(folder, {"kaldi/wav.scp": recordings, "kaldi/text": "".join(f"r{i} words of {i}\n" for i in range(12))})
    data.write(folder, {"names.csv": "id,name\n" + "".join(f"{i},name {i}\n" for i in range(100))})
    set_times(folder)


def set_times(folder):
    for path in folder.rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))


def in_child(action, *arguments, status=0):
    child = multiprocessing.get_context("fork").Process(target=action, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == status, (arguments, child.exitcode)


def run_until_killed(case, out):
    link, seen = os.link, []

    def fatal_link(source, target, **options):
        link(source, target, **options)
        if Path(target).parent.name == "log" and case.mark in Path(target).read_bytes():
            seen.append(target)
        if len(seen) == case.nth:
            os.kill(os.getpid(), signal.SIGKILL)

    os.link, os.environ["DELAY"] = fatal_link, str(case.delay)
    case.run(out)


def export_until_killed(export, out):
    from sis_datasets.export import journal

    step = journal.Journal.step

    def fatal_step(*arguments):
        step(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    journal.Journal.step, journal.FIRST_COMMIT_SECONDS = fatal_step, 0
    export(out)


def digests(out):
    shards = sorted(Path(out).glob("dataset*/**/data-*.arrow"))
    return {str(path.relative_to(out)): hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in shards}


def write_outputs(version):
    from release import cases

    pinned = {}
    for name, case in cases.cases_of(version).items():
        in_child(case.run, f"finished/{name}")
        in_child(run_until_killed, case, f"{cases.CURRENT}/killed/{name}", status=-signal.SIGKILL)
        pinned[name] = digests(f"finished/{name}")
    for name, case in cases.ENCODED.items():
        in_child(case.run, f"encoded/{name}")
        pinned[name] = digests(f"encoded/{name}")
    in_child(cases.command, "combine", "finished/tars", "--out", "finished/combined")
    if version != "0.1.0":
        in_child(cases.make_views)
    for name, export in cases.exports_of(version).items():
        in_child(export, f"finished/{name}")
        in_child(export_until_killed, export, f"killed/{name}", status=-signal.SIGKILL)
    return {"codecs": cases.codecs(), "shards": pinned}


def write_misread(module):
    from release import cases

    misread = importlib.import_module(f"release.{module}")
    misread.write_sources(Path("sources"))
    set_times(Path("sources"))
    for name, case in misread.CASES.items():
        in_child(case.run, f"finished/{name}")
        in_child(run_until_killed, case, f"{cases.CURRENT}/killed/{name}", status=-signal.SIGKILL)


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=MODIFIED, deep=False)


def main(checkout, version, which=None):
    recipe = Path(checkout).resolve() / "recipe"
    socket.gethostname = lambda: "elsewhere"  # log records name their writer
    with tempfile.TemporaryDirectory(prefix="release-", dir="/tmp") as folder:
        os.chdir(folder)
        # Records of bad rows hold tracebacks, so the code is imported by neutral paths too.
        os.symlink(recipe, "recipe")
        os.symlink(HERE.parent, "tests")
        sys.path[:1] = ["/proc/self/cwd/recipe", "/proc/self/cwd/tests"]
        if which:
            write_misread(which)
            version += f"-{which}"
        else:
            write_sources(Path("sources"))
            (HERE / f"{version}.json").write_text(json.dumps(write_outputs(version), indent=1) + "\n")
        with tarfile.open(HERE / f"{version}.tar.xz", "w:xz", preset=6) as archive:
            for name in ("sources", "finished", "killed"):
                archive.add(name, filter=anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
