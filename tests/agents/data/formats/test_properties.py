"""Whatever is written comes back, and a damaged file is read or refused but never crashes a reader."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pidm_agents.data import trees
from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos
from pidm_agents.data.save import save_demos

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=25)
DTYPES = st.sampled_from(["f4", "f8", "i4", "u1", "?"])
LEAVES = st.tuples(DTYPES, st.sampled_from([(), (1,), (3,), (2, 2)])).map(list)
KEYS = st.sampled_from(["a", "arm 1", "ü"])
DICTS = st.dictionaries(KEYS, LEAVES, min_size=2)
TREES = st.recursive(LEAVES, lambda t: st.tuples(t, t) | st.dictionaries(KEYS, t, min_size=1), max_leaves=3)
ROWS = st.tuples(DTYPES, st.sampled_from([(1,), (3,), (11,)])).map(list)


@st.composite
def demonstrations(draw, forms, closed=None, acted=None):
    form, action = draw(forms), draw(LEAVES)

    def values(leaf, count):
        finite = {"min_value": -(2.0**100), "max_value": 2.0**100} if leaf[0][0] == "f" else None
        return draw(arrays(leaf[0], (count, *leaf[1]), elements=finite))

    episodes = []
    for steps in draw(st.lists(st.integers(1, 3), min_size=1, max_size=3)):
        has_actions = acted or draw(st.booleans())
        count = steps + (closed or not has_actions or draw(st.booleans()))
        observations = trees.map_leaves(lambda leaf, count=count: values(leaf, count), form)
        rewards = values(["f8", ()], steps) if draw(st.booleans()) else None
        actions = values(action, steps) if has_actions else None
        episodes.append(Episode(observations, actions, rewards, draw(st.booleans())))
    return Demonstrations(episodes, *draw(st.tuples(*[st.none() | st.text(max_size=3)] * 3)))


def outcomes(demos):
    return [(None if e.rewards is None else e.rewards.tolist(), e.terminated) for e in demos]


@pytest.mark.parametrize(
    ("name", "library", "strategy"),
    [
        ("a.npz", "numpy", demonstrations(TREES)),
        ("a.hdf5", "h5py", demonstrations(LEAVES | DICTS)),
        ("a-v0", "minari", demonstrations(TREES, closed=True, acted=True)),
    ],
    ids=["npz", "hdf5", "minari"],
)
def test_round_trips(tmp_path, name, library, strategy):
    pytest.importorskip(library)

    @SEEDED
    @given(strategy)
    def check(demos):
        save_demos(demos, tmp_path / name, overwrite=True)
        back = load_demos(tmp_path / name)
        assert outcomes(back) == outcomes(demos)
        assert (back.env_id, back.task, back.source) == (demos.env_id, demos.task, demos.source)
        if library != "minari":  # whose spaces may widen a dtype
            assert back.digest() == demos.digest()
        for one, other in zip(demos, back, strict=True):
            pairs = [
                trees.leaves((e.observations, () if e.actions is None else e.actions)) for e in (one, other)
            ]
            for (path, ours), (same_path, theirs) in zip(*pairs, strict=True):
                assert path == same_path and np.array_equal(ours, theirs)

    check()


def test_csv_round_trips_in_any_dialect(tmp_path):
    @SEEDED
    @given(demonstrations(ROWS, acted=True), st.sampled_from([",.", ";.", ";,", "\t.", "\t,"]), st.booleans())
    def check(demos, marks, windows):
        path = tmp_path / "a.csv"
        save_demos(demos, path, overwrite=True)
        text = path.read_text().translate(str.maketrans(",.", marks))
        path.write_bytes(
            ("\ufeffLog\n\n" + text).replace("\n", "\r\n").encode() if windows else text.encode()
        )
        back = load_demos(path, decimal=marks[1])
        for one, other in zip(demos, back, strict=True):
            assert one.terminated == other.terminated and (one.rewards is None) == (other.rewards is None)
            for field in ("observations", "actions", "rewards"):
                if (ours := getattr(one, field)) is not None:
                    theirs = getattr(other, field).astype(ours.dtype).reshape(ours.shape)
                    # pandas 2 may read the last digits of a float64 wrongly.
                    assert np.allclose(theirs, ours, rtol=1e-11, atol=1e-300)

    check()


@pytest.mark.parametrize("name", ["a.npz", "flat.npz", "a.npy", "a.csv"])
def test_damage_is_refused_in_one_line(tmp_path, name):
    values, path = np.random.default_rng(0).normal(size=(6, 2)).round(2), tmp_path / name
    demos = Demonstrations([Episode(values, values[:5], values[:5, 0])] * 2)
    if name == "flat.npz":
        np.savez(path, obs=values, actions=values, episode_ends=[2, 6])
    elif name == "a.npy":
        np.save(path, values)
    else:
        save_demos(demos, path)
    whole, options = path.read_bytes(), {"actions": -1} if name == "a.npy" else {}

    @settings(SEEDED, max_examples=80)
    @given(
        st.integers(0, len(whole) - 1),
        st.binary(max_size=3) | st.sampled_from([b",", b"\n", b'"']),
        st.booleans(),
    )
    def check(at, noise, cut):
        path.write_bytes(whole[:at] + noise + (b"" if cut else whole[at + len(noise) :]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                back = load_demos(path, **options)
            except ValueError as error:
                assert name in str(error) and "\n" not in str(error)
            else:
                assert name != "a.npz" or back.digest() == demos.digest()

    check()
