"""Divides an epoch into parts of like hours, for RETURNN's sub-epochs and GPUs."""

from __future__ import annotations

import numpy as np


def by_shards(
    shards: np.ndarray, corpora: np.ndarray, seconds: np.ndarray, random: np.random.RandomState
) -> np.ndarray:
    """
    A random order of the rows in which any stretch lies in few shards, and has each corpus's share of the hours. Each
    corpus goes through its own shards in a random order, and all advance together.

    :param shards: the number of each row's, and likewise `corpora`
    """
    count = int(shards.max()) + 1
    visits, visit_of_row = np.unique(corpora * count + shards, return_inverse=True)
    turns = np.argsort(np.lexsort((random.permutation(len(visits)), visits // count)))
    shuffled = random.permutation(len(shards))
    order = shuffled[np.argsort(turns[visit_of_row][shuffled], kind="stable")]
    progress = np.empty(len(order))
    edges = [0, *(np.flatnonzero(np.diff(corpora[order])) + 1).tolist(), len(order)]
    for corpus in map(slice, edges, edges[1:]):
        own = seconds[order[corpus]]
        progress[corpus] = (np.cumsum(own) - own * random.uniform()) / own.sum()
    return order[np.argsort(progress, kind="stable")]


def stretch(seconds: np.ndarray, number: int, count: int) -> slice:
    """One of `count` consecutive stretches of like hours. None is empty, if there are that many rows."""
    middles = np.cumsum(seconds) - seconds / 2
    edges = np.searchsorted(middles, seconds.sum() * np.arange(count + 1) / count)
    steps = np.arange(count + 1)
    edges = np.minimum(np.maximum.accumulate(edges - steps), len(seconds) - count) + steps
    return slice(int(edges[number]), int(edges[number + 1]))


def dealt(seconds: np.ndarray, count: int, random: np.random.RandomState) -> np.ndarray:
    """
    The rows' positions, with a column for each of `count` shares. Each line is a round of rows of like length, dealt at
    random. What the last lacks is -1, at its end, since `MultiProcDataset` needs its larger shares first.
    """
    shuffled = random.permutation(len(seconds))
    longest_first = shuffled[np.argsort(-seconds[shuffled], kind="stable")]
    rounds = np.append(longest_first, np.full(-len(seconds) % count, -1)).reshape(-1, count)
    seats = np.argsort(np.where(rounds < 0, 1, random.random_sample(rounds.shape)), axis=1)
    return np.take_along_axis(rounds, seats, axis=1)
