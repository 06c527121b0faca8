"""Any supported space survives JSON, and its values become rows that lose nothing."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pidm_agents.data import trees
from pidm_agents.data.spaces import (
    categories,
    check_ids,
    is_single,
    parts,
    row_width,
    space_from_json,
    space_to_json,
    to_rows,
)

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=100)
SHAPES = st.sampled_from([(1,), (3,), (2, 2), (1, 3)])


@st.composite
def boxes(draw):
    dtype, shape = np.dtype(draw(st.sampled_from(["f4", "f8", "i8", "u1"]))), draw(SHAPES | st.just(()))
    floats = {"min_value": -1e6, "max_value": 1e6} if dtype.kind == "f" else None
    whole = st.integers(0 if dtype.kind == "u" else -200, 200)
    ends = np.sort(draw(arrays(dtype, (2, *shape), elements=floats or whole)), axis=0)
    if floats:
        ends[:1] = np.where(draw(arrays(bool, shape)), -np.inf, ends[0])
        ends[1:] = np.where(draw(arrays(bool, shape)), np.inf, ends[1])
    return spaces.Box(ends[0, ...], ends[1, ...], shape, dtype.type)


@st.composite
def multi_discretes(draw):
    shape = draw(SHAPES)
    sizes, starts = (draw(arrays("i8", shape, elements=st.integers(*ends))) for ends in [(1, 5), (-3, 3)])
    return spaces.MultiDiscrete(sizes, start=starts)


LEAVES = st.one_of(
    boxes(),
    st.builds(spaces.Discrete, st.integers(1, 9), start=st.integers(-5, 5)),
    multi_discretes(),
    st.builds(spaces.MultiBinary, st.integers(1, 4) | SHAPES),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        # A list of pairs keeps its order, which need not be the sorted one.
        | st.dictionaries(st.text(max_size=2), inner, min_size=1).map(lambda d: spaces.Dict(list(d.items())))
    ),
    max_leaves=4,
)


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


@SEEDED
@given(SPACES)
def test_a_space_comes_back_from_json(space):
    back = space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False)))
    assert back == space
    for ours, theirs in zip(parts(space), parts(back), strict=True):
        assert ours == theirs and ours.dtype == theirs.dtype
        if isinstance(ours, spaces.Box):  # whose == is only approximate
            assert np.array_equal(ours.low, theirs.low) and np.array_equal(ours.high, theirs.high)


@SEEDED
@given(SPACES, st.integers(1, 3))
def test_rows_hold_what_gymnasium_flattens(space, count):
    values = samples(space, count)
    rows = to_rows(space, trees.stack(values), "values")
    assert rows.shape == (count, row_width(space)) and rows.dtype == np.float32
    assert np.array_equal(to_rows(space, rows, "rows"), rows)
    for value, row in zip(values, rows, strict=True):
        pieces = np.split(row, np.cumsum([row_width(part) for part in parts(space)])[:-1])
        flat = [
            spaces.flatten(part, piece.astype(part.dtype).reshape(part.shape))
            for part, piece in zip(parts(space), pieces, strict=True)
        ]
        assert np.array_equal(np.hstack(flat).astype("f4"), spaces.flatten(space, value).astype("f4"))


@SEEDED
@given(SPACES, st.integers(1, 3))
def test_one_value_is_told_from_a_batch(space, count):
    values = samples(space, count)
    assert is_single(space, values[0]) and not is_single(space, trees.stack(values))


@SEEDED
@given(SPACES)
def test_a_wrong_width_or_id_is_refused(space):
    rows = to_rows(space, trees.stack(samples(space, 2)), "values")
    first, count = categories(space)
    check_ids(rows, first, count, "values")
    with pytest.raises(ValueError, match="have shape"):
        to_rows(space, np.hstack([rows, rows[:, :1]]), "values")
    for column in np.flatnonzero(count):
        for wrong in first[column] + np.array([-1, 0.5, count[column]]):
            changed = rows.copy()
            changed[1, column] = wrong
            with pytest.raises(ValueError, match=f"row 1, column {column},"):
                check_ids(changed, first, count, "values")


def test_other_spaces_are_refused():
    with pytest.raises(TypeError, match="Text spaces are not supported"):
        space_to_json(spaces.Dict({"mission": spaces.Text(5)}))
