"""Of a remote Parquet file, only what is read is fetched."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sis_datasets import RetryPolicy, open_dataset
from sis_datasets.columns.conditions import matching
from sis_datasets.sources.files.parquet.ranges import kept_groups
from support import data
from support.hub import REPO

QUICK = RetryPolicy(max_wait=0.05)
COLUMNS = {"id": np.arange(4000), "blob": [np.random.default_rng(i).bytes(500) for i in range(4000)]}
FILE = data.parquet_bytes(COLUMNS, row_group_size=400)


@pytest.fixture
def hub(tmp_path, serve):
    data.write(tmp_path, {"repo/a.parquet": FILE})
    return serve(tmp_path / "repo")


def test_one_column_costs_few_bytes(hub, run):
    hub.fault = "drop"
    assert list(open_dataset(run(REPO, opts={"columns": ["id"]}, retry=QUICK))["id"]) == list(range(4000))
    assert hub.sent["a.parquet"] < 0.1 * len(FILE)


@pytest.mark.parametrize("low, high, share", [(700, 900, 0.25), (5000, 6000, 0.05)])
def test_row_groups_that_filters_rule_out_are_not_fetched(hub, run, low, high, share):
    out = run(REPO, opts={"filters": [("id", ">=", low), ("id", "<", high)]})
    assert data.table_of(out / "dataset")["blob"].to_pylist() == COLUMNS["blob"][low:high]
    assert hub.sent["a.parquet"] < share * len(FILE)


@pytest.mark.parametrize("cached", [False, True])
def test_buckets_that_share_a_file_fetch_it_about_once(tmp_path, hub, run, cached):
    out = run(REPO, concurrent=2, balance="even", source_cache=tmp_path / "cache" if cached else None)
    assert list(open_dataset(out, order="source")["blob"]) == COLUMNS["blob"]
    assert hub.sent["a.parquet"] < 1.2 * len(FILE)


VALUES = {
    pa.int64(): st.integers(-3, 3),
    pa.float32(): st.sampled_from([-0.0, 0.1, 1, 2.5, float("nan")]),
    pa.string(): st.sampled_from(["", "a", "b", "ä", "\U0001f600", "\uffee"]),
}


@given(st.data(), st.sampled_from(list(VALUES)), st.sampled_from(["==", "!=", "<", "<=", ">", ">=", "in", "not in"]))
def test_no_row_that_meets_a_filter_is_ruled_out(drawn, kind, operator):
    values = VALUES[kind]
    table = pa.table({"x": pa.array(drawn.draw(st.lists(values | st.none(), min_size=1, max_size=8)), kind)})
    filters = [("x", operator, drawn.draw(st.lists(values, min_size=1, max_size=2) if "in" in operator else values))]
    metadata = pq.read_metadata(io.BytesIO(data.parquet_bytes(table, row_group_size=2)))
    assert set(matching(table, filters) // 2) <= set(kept_groups(metadata, filters))
