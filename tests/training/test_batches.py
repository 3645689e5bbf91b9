"""`DurationBatches`, on anything with durations."""

import json
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sis_datasets import DataError, SpecError
from sis_datasets.training import DurationBatches


def clips(durations):
    return SimpleNamespace(durations=durations)


SPEECH = clips(np.random.default_rng(0).lognormal(1.9, 0.7, 20_000).clip(1, 30).round(2))


def ranks(data, world_size, state=None, seconds=200, **options):
    made = [DurationBatches(data, seconds=seconds, rank=r, world_size=world_size, **options) for r in range(world_size)]
    for batches in made if state else ():
        batches.load_state_dict(json.loads(json.dumps(state)))
    return made


DURATION = st.sampled_from([0, 0.1, 0.3, 1, 2.5, 10, 10.01, 50]) | st.floats(0, 12)


@settings(max_examples=300)
@given(st.lists(DURATION, min_size=1, max_size=80), st.lists(st.tuples(st.integers(1, 6), st.integers(0, 4))))
def test_any_run_of_resumes_gives_each_row_once_in_equal_steps(durations, runs):
    data, state, taken = clips(durations), None, []
    for world_size, steps in [*runs, (1, 80)]:
        try:
            samplers = ranks(data, world_size, state, seconds=10)
        except SpecError as error:
            rows, batches = map(int, str(error).split()[0:4:3])
            assert rows < -(-batches // world_size) * world_size
            continue
        found = [list(batches) for batches in samplers]
        assert {len(each) for each in found + samplers} == {len(found[0])}
        for batch in (batch for batches in found for batch in batches):
            assert len(batch) == 1 or len(batch) * max(durations[row] for row in batch) <= 10
        taken += [row for batches in found for batch in batches[:steps] for row in batch]
        states = [batches.state_dict(steps=min(steps, len(batches))) for batches in samplers]
        assert states == [state := states[0]] * world_size
    assert sorted(taken) == list(range(len(durations)))


def test_little_is_padding_and_batches_are_full():
    padded = [SPEECH.durations[batch].max() * len(batch) for batch in ranks(SPEECH, 1)[0]]
    assert SPEECH.durations.sum() / sum(padded) > 0.98 and np.mean(padded) > 185


def test_epochs_and_seeds_give_other_batches_and_equally_many():
    (batches,), (other,) = ranks(SPEECH, 1), ranks(SPEECH, 1, seed=-1)
    first = set(map(frozenset, batches))
    batches.set_epoch(1)
    for each in (batches, other):
        assert len(each) == len(first) and len(first & set(map(frozenset, each))) < len(first) / 100


def test_the_order_is_pinned_since_stored_states_rely_on_it():
    (batches,) = ranks(clips([1, 1, 1, 2, 2, 2, 3, 3, 9]), 1, seconds=6, seed=3)
    batches.set_epoch(2)
    assert list(batches) == [[1, 0, 2], [8], [7, 6], [5, 4, 3]]
    assert batches.state_dict(steps=2) == {
        "version": 1,
        "rows": 9,
        "data": "7294886b61902782",
        "seconds": 6.0,
        "seed": 3,
        "epoch": 2,
        "rows_taken": 4,
    }


def test_a_resume_on_as_many_ranks_gives_the_batches_of_an_unbroken_run():
    whole = ranks(SPEECH, 7)
    for steps in (0, 40, len(whole[0]) - 1, len(whole[0])):
        resumed = ranks(SPEECH, 7, whole[3].state_dict(steps=steps))
        assert list(map(list, resumed)) == [list(islice(batches, steps, None)) for batches in whole]


def test_the_last_step_of_one_rank_serves_a_hundred():
    (one,) = ranks(SPEECH, 1)
    after = ranks(SPEECH, 100, one.state_dict(steps=len(one) - 1))
    assert [row for batches in after for batch in batches for row in batch] == list(one)[-1]


def test_the_usual_loop_goes_on_in_the_loaded_epoch_and_takes_the_next_whole():
    (before,) = ranks(SPEECH, 1)
    before.set_epoch(4)
    (batches,) = ranks(SPEECH, 1, before.state_dict(steps=100))
    lengths = []
    for epoch in range(batches.epoch, 6):
        batches.set_epoch(epoch)
        lengths.append(len(list(batches)))
    assert lengths == [len(before) - 100, len(before)]


def test_rows_that_cannot_be_divided_are_refused_with_the_way_on():
    with pytest.raises(SpecError, match="7 rows in 7 batches cannot give 2 ranks .* Raise seconds"):
        ranks(clips([9] * 7), 2, seconds=10)
    (one,) = ranks(clips([4] * 8), 1, seconds=10)
    with pytest.raises(SpecError, match=r"2 rows .* fewer ranks, or .* set_epoch\(1\)"):
        ranks(clips([4] * 8), 3, one.state_dict(steps=3), seconds=10)


@pytest.mark.parametrize(
    "data, options, message",
    [
        (clips(SPEECH.durations[1:]), {}, "other data: it has rows=20000, and here it is 19999"),
        (clips(SPEECH.durations[::-1]), {}, "other data"),
        (SimpleNamespace(durations=SPEECH.durations, fingerprint="ab"), {}, "other data"),
        (SPEECH, {"seconds": 100}, "other options: it has seconds=200.0"),
        (SPEECH, {"seed": 1}, r"seed=0, .* set_epoch\(1\)"),
    ],
)
def test_a_state_of_other_batches_is_refused(data, options, message):
    with pytest.raises(SpecError, match=message):
        ranks(data, 1, ranks(SPEECH, 1)[0].state_dict(steps=3), **options)


def test_wrong_arguments_are_named():
    (batches,) = ranks(SPEECH, 1)
    for call, message in [
        (lambda: DurationBatches(SPEECH, seconds=0), "seconds must be"),
        (lambda: DurationBatches(SPEECH, seconds=9, rank=2, world_size=2), "rank must be .* from 0 to 1"),
        (lambda: DurationBatches(clips([]), seconds=9), "at least one"),
        (lambda: DurationBatches(clips([1, None]), seconds=9), "index 1: its duration is nan"),
        (lambda: batches.state_dict(steps=len(batches) + 1), "steps must be"),
        (lambda: batches.load_state_dict({"epoch": 1}), "no state of DurationBatches"),
    ]:
        with pytest.raises((SpecError, DataError), match=message):
            call()
