import numpy as np
import pytest
from gymnasium import spaces

from pidm_agents.recording.controls import KEYS, Inputs, make_controls


def press(*keys, **devices):
    return Inputs(frozenset(keys), frozenset(keys), **devices)


def hold(*keys):
    return Inputs(frozenset(keys))


def play(space, frames, **options):
    controls = make_controls(space, **options)
    return [np.asarray(controls.action(inputs)).tolist() for inputs in frames]


def test_one_stick():
    frames = [press(), press("right", "w"), press("a", "shift"), press(sticks=(0.1, -0.25, 1, 1))]
    assert play(spaces.Box(-2, 2, (2,)), frames) == [[0, 0], [2, -2], [-1, 0], [0, -0.5]]


def test_move_and_camera():
    space = spaces.Box(-1, 1, (4,))
    frames = [press("w", "left"), press(sticks=(0.5, 0, 0, -1))]
    assert play(space, frames) == [[0, 1, -1, 0], [0.5, 0, 0, 1]]
    assert play(space, frames, invert=[1, 3]) == [[0, -1, -1, 0], [0.5, 0, 0, -1]]
    assert play(space, [press("d", pointer=(0.5, -1))], mouse=True) == [[1, 0, 0.5, 1]]
    assert play(space, [press("i", "q")], keys="j/l,K/I,,q/e") == [[0, 1, 0, -1]]


def test_a_place_is_pointed_at_and_starts_on_a_click():
    controls = make_controls(spaces.Box(0, 512, (2,)))
    assert controls.action(press(pointer=(-0.5, 1))).tolist() == [128, 512]
    assert not controls.touched(press(pointer=(0.3, 0.3))) and controls.touched(press("left-click"))


def test_lopsided_and_infinite_bounds():
    space = spaces.Box(np.float32([0, 10, -np.inf]), np.float32([100, 20, np.inf]))
    frames = [press(), press("d", "w", "right"), press("a", "s", "left")]
    assert play(space, frames) == [[0, 15, 0], [100, 20, 1], [0, 10, -1]]


def test_discrete():
    frames = [press(), press("right"), press(), Inputs(frozenset({"left", "right"}), frozenset({"left"}))]
    assert play(spaces.Discrete(2), frames) == [None, 1, 1, 0]
    assert play(spaces.Discrete(3, start=-1), frames) == [0, 1, 0, -1]
    assert play(spaces.Discrete(3), [press("right-click"), press(sticks=(-1, 0, 0, 0))]) == [2, 0]
    turns = [press("up"), hold("up"), press(), press("6")]
    assert play(spaces.Discrete(6), turns) == [3, None, None, 5]
    assert play(spaces.Discrete(6), turns, rest=0) == [3, 3, 0, 5]


def test_multi_discrete_and_multi_binary():
    frames = [press(), press("a", "w", "right"), hold("right"), press("right")]
    expected = [[1, 0, 12], [0, 1, 13], [1, 0, 13], [1, 0, 14]]
    assert play(spaces.MultiDiscrete([3, 2, 5], start=[0, 0, 10]), frames) == expected
    assert play(spaces.MultiBinary(3), [press(), press("1", "pad-x")]) == [[0, 0, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-0.3, 0.7, (2, 3)),
        spaces.Box(1, 9, (1,), np.int32),
        spaces.Box(0.1, 0.9, (2,)),
        spaces.Box(-1, 1, ()),
        spaces.MultiDiscrete([[1, 2], [3, 7]]),
        spaces.MultiBinary((2, 2)),
        spaces.Discrete(1),
        spaces.Discrete(18, start=3),
    ],
)
def test_any_input_gives_an_action_of_the_space(space):
    rng, controls = np.random.default_rng(0), make_controls(space)
    frames = [press(*rng.choice(KEYS, 12), sticks=rng.uniform(-1, 1, 4), pointer=(1, -1)) for _ in range(40)]
    actions = [action for inputs in frames if (action := controls.action(inputs)) is not None]
    assert actions and all(action in space for action in actions)


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        (spaces.Discrete(2), {"keys": "a"}, "needs 2 entries"),
        (spaces.Discrete(2), {"keys": "a,space"}, "names 'space'"),
        (spaces.Discrete(2), {"keys": "a,a"}, "twice"),
        (spaces.Discrete(2), {"rest": 2}, "0 to 1"),
        (spaces.Discrete(2), {"mouse": True}, "Box"),
        (spaces.Discrete(99), {}, "more than there are keys"),
        (spaces.Box(-1, 1, (2,)), {"invert": [2]}, "dimensions 0 to 1"),
        (spaces.Tuple([spaces.Discrete(2)]), {}, "cannot play"),
    ],
)
def test_mistakes(space, options, message):
    with pytest.raises(ValueError, match=message):
        make_controls(space, **options)
