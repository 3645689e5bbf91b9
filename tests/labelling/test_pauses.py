"""The rules by which `Segment` cuts, on made-up probabilities. `tests/peers` has the real detector."""

import importlib.util

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import SpecError
from sis_datasets.speech import Segment, Transcribe
from sis_datasets.speech.pauses import Segmenter


def segments(runs, shortest=16, longest=100, block=7):
    probabilities = np.concatenate([np.full(count, level) for level, count in runs])
    segmenter, found = Segmenter(shortest, longest), []
    for at in range(0, len(probabilities), block):
        needed = segmenter.needed_from
        new = list(segmenter.add(probabilities[at : at + block]))
        assert all(start >= needed for start, _ in new)
        found += new
    return [*found, *segmenter.end()], probabilities


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.sampled_from([0.0, 0.3, 0.4, 0.6, 1.0]), st.integers(1, 130)), min_size=1, max_size=14),
    st.sampled_from([(0, 15), (16, 32), (16, 100), (50, 100), (100, 937)]),
)
def test_segments_keep_their_limits_and_lose_no_long_speech(runs, limits):
    found, probabilities = segments(runs, *limits)
    assert found == segments(runs, *limits, block=1000)[0]
    assert all(max(limits[0], 1) <= end - start <= limits[1] for start, end in found)
    assert all(before[1] <= after[0] for before, after in zip(found, found[1:]))
    covered, at = np.zeros(len(probabilities), bool), 0
    for start, end in found:
        covered[start:end] = True
    for level, count in runs:
        assert covered[at : at + count].all() or level < 0.5 or count < max(limits[0], 8)
        at += count


def test_a_pause_ends_a_segment_and_a_breath_does_not():
    runs = [(0, 50), (1, 20), (0, 10), (1, 20), (0, 20), (1, 20), (0, 50), (1, 2), (0, 90)]
    assert segments(runs)[0] == [(44, 106), (114, 146)]


def test_long_speech_is_cut_in_its_longest_pause():
    assert segments([(1, 30), (0, 4), (1, 20), (0, 10), (1, 70)])[0] == [(0, 59), (59, 134)]


def test_short_speech_joins_what_follows_soon():
    assert segments([(1, 20), (0, 30), (1, 20), (0, 80), (1, 20), (0, 80)], shortest=50)[0] == [(0, 76)]


@pytest.mark.skipif(bool(importlib.util.find_spec("transformers")), reason="needs an environment without the extra")
@pytest.mark.parametrize("step", [Segment, lambda: Transcribe("openai/whisper-tiny")])
def test_a_missing_extra_is_told_when_the_step_is_made(step):
    with pytest.raises(SpecError, match=r"pip install '\.\[asr\]'"):
        step()
