"""MDS as the real mosaicml-streaming writes and reads it."""

import importlib.util
import io
import json
import pickle
import shutil
import sys
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from sis_datasets import DataError, open_dataset, verify
from sis_datasets.diagnose.peek import peek
from sis_datasets.diagnose.repair import repair
from sis_datasets.sources.base import Reading
from sis_datasets.sources.items import read_item
from sis_datasets.sources.registry import SOURCES
from sis_datasets.transport.source import SourceFile
from support import data
from support.damage import DAMAGE, OF_THE_INDEX, flip
from support.hub import REPO

if not (package := importlib.util.find_spec("streaming")):
    pytest.skip("needs mosaicml-streaming; `make test` runs this in a second environment", allow_module_level=True)
# These two only import everything, torchvision and transformers included, which MDS itself does not need.
sys.modules["streaming"] = importlib.util.module_from_spec(package)
sys.modules["streaming.base"] = importlib.util.module_from_spec(importlib.util.find_spec("streaming.base"))
from streaming.base.format import MDSWriter  # noqa: E402
from streaming.base.local import LocalDataset  # noqa: E402
from streaming.base.util import merge_index  # noqa: E402

PICTURE = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3))
PICTURE.save(_jpeg := io.BytesIO(), "JPEG")
NUMBERS = [
    f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64) if (kind, bits) != ("float", 8)
]
VALUES = {
    **{name: np.dtype(name).type(7) for name in NUMBERS},
    **{
        "bytes": b"\0\1",
        "str": "ünï",
        "int": -(2**62),
        "str_int": 12,
        "str_float": 0.1,
        "str_decimal": Decimal("1.50"),
    },
    **{"json": {"a": [1.5, None], "b": "007"}, "pkl": {"never": "loaded"}},
    **dict.fromkeys(
        ("ndarray", "ndarray:float32", "ndarray:float32:2,300"), np.arange(600, dtype=np.float32).reshape(2, 300)
    ),
    **dict.fromkeys(("pil", "jpeg", "png"), PICTURE),
    **dict.fromkeys(("list[pil]", "list[jpeg]", "list[png]"), [PICTURE] * 2),
    "jpeg_array": [bytearray(_jpeg.getvalue())] * 2,
}


def plain(value):
    if isinstance(value, dict) and "bytes" in value:
        value = Image.open(io.BytesIO(value["bytes"]))
    if isinstance(value, Image.Image | np.ndarray | np.generic):
        return np.asarray(value).tolist()
    return [plain(item) for item in value] if isinstance(value, list) else value


def write(folder, count=100, first=0, **options):
    with MDSWriter(
        out=str(folder), columns={"id": "str", "n": "int", "blob": "bytes"}, size_limit=3000, **options
    ) as writer:
        for n in range(first, first + count):
            writer.write({"id": f"k{n}", "n": n, "blob": np.random.default_rng(n).bytes(100)})
    return sorted(folder.glob("shard.*"))


@pytest.mark.parametrize("compression", [None, "zstd", "zstd:7", "gz", "bz2", "br", "snappy"])
def test_every_encoding_and_compression_reads_back_equal(tmp_path, run, compression):
    for name, option in (("plain", None), ("packed", compression)):
        with MDSWriter(
            out=str(tmp_path / name), columns={e: e for e in VALUES}, compression=option, hashes=["sha1", "xxh64"]
        ) as writer:
            for _ in range(3):
                writer.write(VALUES)
    theirs, rows = (
        LocalDataset(str(tmp_path / "plain"))[2],
        data.table_of(run(tmp_path / "packed") / "dataset").to_pylist(),
    )
    assert len(rows) == 3 and pickle.loads(rows[2].pop("pkl")) == theirs.pop("pkl")
    assert {name: plain(value) for name, value in rows[2].items()} == {
        name: plain(value) for name, value in theirs.items()
    }
    assert verify(tmp_path / "packed", deep=True).ok


@pytest.mark.parametrize("merged", [False, True])
def test_nested_indexes_local_and_remote(tmp_path, run, serve, merged):
    for part, count in enumerate([10, 0, 10]):
        write(tmp_path / "repo" / str(part), count, 5 * part, compression="zstd")
    if merged:
        merge_index(str(tmp_path / "repo"), keep_local=True)
    hub = serve(tmp_path / "repo")
    for source in (tmp_path / "repo", REPO, *([f"{hub.url}/plain"] if merged else [])):
        assert sorted(open_dataset(run(source, concurrent=2))["n"]) == list(range(20))
        assert verify(f"hf://datasets/{REPO}" if source == REPO else source).rows == 20


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_found_and_named(tmp_path, run, kind, compression):
    shards, index = write(tmp_path / "mds", hashes=["xxh64"], compression=compression), tmp_path / "mds/index.json"
    original, (damage, cause, needs_deep) = index.read_bytes(), DAMAGE[kind]
    assert verify(shutil.copytree(tmp_path / "mds", tmp_path / "copy", copy_function=shutil.copyfile), deep=True).ok
    damage(shards, index)
    # Of a compressed shard, a quick check sees only the size.
    assert verify(index.parent).ok == (needs_deep or bool(compression and kind in ("bad header", "wrong count")))
    problem = verify(index.parent, deep=True).problems[0]
    assert (problem.cause, problem.shard) == (cause, str(index if kind in OF_THE_INDEX[:2] else shards[1]))
    if kind != "lost index":
        with pytest.raises((DataError, OSError), match="shard.00001|index.json"):
            run(index.parent)
    left = repair(index.parent).left
    assert (
        bool(left)
        == (kind in ("truncation", "flipped byte", "bad header", "deleted shard"))
        != verify(index.parent, deep=True).ok
    )
    if kind in OF_THE_INDEX:
        assert index.read_bytes() == original


def test_a_rebuilt_nested_index_opens_in_the_real_library(tmp_path):
    for part in range(2):
        write(tmp_path / str(part), 40, 40 * part)
    merge_index(str(tmp_path), keep_local=True)
    for index in list(tmp_path.rglob("index.json")):
        index.unlink()
    data.cli("repair", tmp_path)
    assert [LocalDataset(str(tmp_path))[i]["n"] for i in range(80)] == list(range(80)) and len(
        LocalDataset(str(tmp_path / "1"))
    ) == 40


def test_from_a_training_error_to_the_sample_and_the_fix(tmp_path):
    shards = write(tmp_path)
    shutil.copyfile(shards[-1], shards[1])
    stated = json.loads((tmp_path / "index.json").read_text())["shards"][0]["samples"]
    with pytest.raises(IndexError, match="shard.00001"):
        LocalDataset(str(tmp_path))[stated + 20]
    assert f"global index {stated + 20}: index.json states" in data.cli(
        "peek", tmp_path, "--shard", "shard.00001", "--row", 20, status=1
    )
    assert peek(tmp_path, key="k3")[0].fields["n"].value == 3
    repair(tmp_path)
    assert len(dataset := LocalDataset(str(tmp_path))) == len([dataset[i] for i in range(len(dataset))])
    assert list(tmp_path.glob(".set-aside/*/index.json"))


def test_a_field_that_does_not_decode_is_shown_raw(tmp_path):
    (shard, *_) = write(tmp_path)
    flip(shard, shard.read_bytes().index(b"k1"))
    assert [(p.cause, p.indices) for p in verify(tmp_path, deep=True).problems] == [("bad sample", (1, 1))]
    assert "cannot be read as str" in peek(tmp_path, index=1)[0].fields["id"].error


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 1500), st.integers(0, 255)), max_size=3), st.integers(0, 3000))
def test_a_mangled_shard_gives_rows_or_bad_rows(tmp_path, changes, end):
    if not (original := tmp_path / "mds/shard.00000.mds").exists():
        columns = {name: name for name in ("str", "ndarray", "json", "list[pil]", "int", "str_decimal")}
        with MDSWriter(out=str(original.parent), columns=columns) as writer:
            for _ in range(4):
                writer.write({**VALUES, "ndarray": np.ones((2, 2))})
    content = bytearray(original.read_bytes())
    for at, byte in changes:
        content[at % len(content)] = byte
    (path,) = data.write(tmp_path, {"a.mds": bytes(content[:end])})
    try:
        pieces = list(read_item(SOURCES["mds"], Reading(path, SourceFile(path))))
    except DataError as conflict:
        assert "No type holds both" in str(conflict)
    else:
        assert sum(map(len, pieces)) == 4 or any(piece.bad for piece in pieces)
