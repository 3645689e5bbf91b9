import ast
import os
import re
import shutil
import site
import subprocess
import sys
import traceback
from collections import Counter

import pytest

import sis_datasets
from sis_datasets import speech
from sis_datasets.sources.files.compression import Plain
from support import data
from support.sis import HOME

SOURCE = data.ROOT / "recipe/sis_datasets"
# A part imports only from lines above it, and parts on one line know nothing of each other.
LAYERS = [
    "errors chance console environment garbage traits threads bisection extend",
    "files formats",
    "redact",
    "describe",
    "reach",
    "spec",
    "columns",
    "transport store",
    "audio jobdir",
    "plan hf",
    "outputs",
    "sources",
    "steps",
    "engine speech",
    "views",
    "choose",
    "prepare",
    "adding",
    "lookup",
    "diagnose",
    "exports",
    "training",
    "jobs cli",
    "__init__ __main__",
]
ONLY_IN = {"/sisyphus": "jobs", "/torch": "training speech", "/returnn": "training", "/transformers": "speech"}


def imports_of(path):
    package = path.relative_to(SOURCE).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level > len(package):
            yield from [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom | ast.Import) and not getattr(node, "level", 0):
            yield from ("/" + (getattr(node, "module", None) or alias.name).split(".")[0] for alias in node.names)


def test_imports_keep_to_the_layers():
    level = {part: number for number, line in enumerate(LAYERS) for part in line.split()}
    for path in SOURCE.rglob("*.py"):
        part = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for other in imports_of(path):
            assert other != "/sis_datasets" and part in ONLY_IN.get(other, part).split(), path
            assert other.startswith("/") or other == part or level[other] < level[part], f"{path} imports {other}"


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in SOURCE.rglob("*.py"))
    names = Counter(n.name.lstrip("_") for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_only_one_module_compares_format_versions():
    comparing = re.compile(r"format\W* ?([<>]=?|[!=]=) ?(\d|\S*header)")
    assert [path.name for path in SOURCE.rglob("*.py") if comparing.search(path.read_text())] == ["formats.py"]


def test_a_line_passes_the_frames_that_the_architecture_page_shows(tmp_path, run, monkeypatch):
    stacks, parts = [], Plain.parts

    def traced(*arguments):
        for part in parts(*arguments):
            stacks.append([frame.name for frame in traceback.extract_stack() if frame.filename.startswith(str(SOURCE))])
            yield part

    monkeypatch.setattr(Plain, "parts", traced)
    run("json", data.write(tmp_path, {"a.jsonl": '{"a": 1}\n'}), map_func=lambda row: {"b": 2})
    frames = ["parts", *reversed(stacks[-1])]
    shown = re.findall(r"^\d +\S+\.py +(?:\w+\.)?(\w+)", (data.ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert frames == shown and len(frames) <= 8


def test_every_public_name_is_in_the_reference():
    jobs = re.search(r"__all__ = (\[.*?\])", (SOURCE / "jobs/__init__.py").read_text(), re.DOTALL)[1]
    reference = (data.ROOT / "docs/reference.md").read_text()
    assert [
        name
        for name in [*sis_datasets.__all__, *ast.literal_eval(jobs), "Transcode", *speech.__all__]
        if name not in reference
    ] == []
    assert all(hasattr(sis_datasets, name) for name in sis_datasets.__all__)
    commands = re.findall(r"^    ([a-z-]+)\s", data.cli("--help"), re.MULTILINE)
    flags = {flag for command in commands for flag in re.findall(r"--[a-z-]+", data.cli(command, "--help"))} - {
        "--help"
    }
    assert len(commands) >= 17 and [flag for flag in flags if flag not in reference] == []


def test_help_and_a_plain_run_stay_clear_of_slow_imports(tmp_path):
    timed = {"PYTHONPROFILEIMPORTTIME": 1}
    assert not re.search(r"\| +(datasets|pyarrow|numpy)$", data.cli("--help", env=timed), re.MULTILINE)
    output = data.cli("run", *data.speech_tars(tmp_path, 1), "--out", tmp_path / "out", env=timed)
    assert not re.search(r"\| +(datasets|pandas|httpx)$", output, re.MULTILINE)


@pytest.mark.parametrize(
    "arguments",
    [
        ["run"],
        ["run", "x.tar", "--out", "o", "--concurrent", "0"],
        ["peek", ".", "--shard", "1"],
        ["run", "json", "--out", "o", "--map", "nope:f"],
    ],
)
def test_a_wrong_call_ends_with_status_2(tmp_path, arguments):
    assert "error: " in data.cli(*arguments, status=2, cwd=tmp_path)


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_it_runs_when_installed_outside_the_checkout(tmp_path, kind):
    source = tmp_path / "source"
    shutil.copytree(data.ROOT / "recipe", source / "recipe", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(data.ROOT / name, source)
    pip = [sys.executable, "-m", "pip", "-q"]
    if kind == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, source], check=True)
    else:
        subprocess.run(
            "git init -q && git add . && git -c user.name=t -c user.email=t@t commit -qm t",
            shell=True,
            cwd=source,
            check=True,
        )
    what = next(tmp_path.glob("*.whl"), f"git+file://{source}")
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", what], check=True)
    shutil.rmtree(source)
    files = data.numbered_parquet(tmp_path)
    code = f"""
import sis_datasets
assert sis_datasets.__file__.startswith({str(tmp_path)!r})
if {bool(HOME)}:
    from sis_datasets.jobs import TransformAndMapHuggingFaceDatasetJob
    job = TransformAndMapHuggingFaceDatasetJob("parquet", load_dataset_opts={{"data_files": {files!r}}}, concurrent=2)
    job.plan(), job.run(0), job.run(1), job.finish()
    out = job._output
else:
    sis_datasets.prepare("parquet", out=(out := "out"), load_dataset_opts={{"data_files": {files!r}}}, concurrent=2)
assert len(sis_datasets.open_dataset(out, "train")) == 100
"""
    # Without `site`, the checkout's editable install is out of reach.
    path = os.pathsep.join(map(str, [tmp_path / "site", *site.getsitepackages(), HOME or ""]))
    subprocess.run([sys.executable, "-S", "-c", code], cwd=tmp_path, env={**os.environ, "PYTHONPATH": path}, check=True)
