from hypothesis import given
from hypothesis import strategies as st

from sis_datasets.exports import merge_sort


@given(rows=st.lists(st.tuples(st.text(), st.floats(allow_nan=False)), max_size=30), run_rows=st.integers(1, 8))
def test_sorting_through_a_file_gives_what_sorted_gives(tmp_path_factory, rows, run_rows):
    usual, merge_sort.RUN_ROWS = merge_sort.RUN_ROWS, run_rows
    try:
        assert list(merge_sort.merge_sorted(rows, tmp_path_factory.getbasetemp())) == sorted(rows)
    finally:
        merge_sort.RUN_ROWS = usual
