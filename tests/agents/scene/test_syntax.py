import math
import random

import numpy as np
import pytest
from gymnasium import spaces

from pidm_agents.preprocess.settings import Settings
from pidm_agents.scene.syntax import WIDTHS, Angle, Layout, Point, check_apart, reconciled


def box(width):
    return spaces.Box(-1, 1, (width,))


NAMES = ["tcp_x", "tcp_y", "tcp_z", "Cube X [m]", "Cube Y [m]", "a,b", "yaw", *(f"q[{i}]" for i in range(5))]
FLAT, LOG = Layout(box(12)), Layout(box(12), NAMES)
ARM = spaces.Dict({"mode": spaces.Discrete(3), "pose": box(7)})
KEYED = Layout(spaces.Dict({"arm": ARM, "goal": box(3), "pair": spaces.Tuple([box(2), box(2)])}))


def read(layout, given):
    return layout.points(Settings(points=given).points)


@pytest.mark.parametrize(
    ("layout", "given", "columns"),
    [
        *((FLAT, form, (0, 1, 2)) for form in ("0:3", ":3", " 0 : 3 ", "0, 1,2", "0:2,2", [0, 1, 2])),
        *((FLAT, form, (0, 1, 2)) for form in (slice(3), np.s_[0:3], range(3), np.arange(3), [np.s_[:2], 2])),
        *((FLAT, form, (9, 10, 11)) for form in ("-3:", "9:", "9:12", [-3, -2, -1], np.s_[-3:])),
        (FLAT, "-4:-2", (8, 9)),
        (FLAT, [np.int64(5), 1], (5, 1)),
        *((LOG, form, (0, 1, 2)) for form in ("tcp_x,tcp_y,tcp_z", NAMES[:3], np.array(NAMES[:3]), "tcp_*")),
        (LOG, "TCP X, tcp_y, 2", (0, 1, 2)),
        (LOG, "Cube X [m],Cube Y [m]", (3, 4)),
        (LOG, ["a,b", "yaw"], (5, 6)),
        (LOG, "q[1:4]", (8, 9, 10)),
        (LOG, "q[0],q[-1]", (7, 11)),
        (KEYED, "goal", (8, 9, 10)),
        (KEYED, "goal[:2]", (8, 9)),
        (KEYED, "arm.pose[0:3]", (1, 2, 3)),
        (KEYED, "pair.1", (13, 14)),
        (Layout(spaces.Tuple([box(2), box(3)])), "1[:]", (2, 3, 4)),
    ],
)
def test_a_point_is_given_by_position_key_or_name(layout, given, columns):
    assert read(layout, [given]) == (Point(columns),)


@pytest.mark.parametrize(
    "given", ["0:3; 4:7", "0:3;4,5,6;", np.array([[0, 1, 2], [4, 5, 6]]), np.s_[:3, 4:7]]
)
def test_several_points_need_no_list(given):
    assert read(FLAT, given) == (Point((0, 1, 2)), Point((4, 5, 6)))


@pytest.mark.parametrize("given", [[], "none", "", None, False])
def test_points_and_angles_can_be_turned_off(given):
    settings = Settings(points=given, angles=given)
    assert settings.points == settings.angles == ()


@pytest.mark.parametrize(
    ("layout", "given", "angle"),
    [
        (FLAT, "0:2 angle=-1", Angle((11,))),
        (FLAT, "0:2 angle = 4 period=360", Angle((4,), period=360)),
        (FLAT, "0:3 rotvec=3:6", Angle((3, 4, 5), "rotvec")),
        (KEYED, "arm.pose[:3] xyzw=arm.pose[3:]", Angle((4, 5, 6, 7), "xyzw")),
        (LOG, "tcp_* wxyz=q[:4]", Angle((7, 8, 9, 10), "wxyz")),
    ],
)
def test_a_point_carries_an_orientation(layout, given, angle):
    assert read(layout, [given])[0].angle == angle


@pytest.mark.parametrize(
    ("given", "texts"),
    [
        (6, ["angle=6"]),
        (["yaw", -1], ["angle=6", "angle=11"]),
        (np.array([1, 2]), ["angle=1", "angle=2"]),
        (np.s_[1:3], ["angle=1", "angle=2"]),
        ({"yaw": 360, np.int64(0): np.float32(0.5)}, ["angle=6 period=360", "angle=0 period=0.5"]),
        ({6: 2 * np.pi}, ["angle=6"]),
        ("0:2 period=4096; wxyz=q[1:]", ["angle=0 period=4096", "angle=1 period=4096", "wxyz=8:12"]),
    ],
)
def test_angles_have_periods(given, texts):
    assert list(map(str, LOG.angles(Settings(angles=given).angles))) == texts


@pytest.mark.parametrize(
    ("layout", "given", "message"),
    [
        (FLAT, ["10:13"], "the point '10:13' lies outside the observation, whose columns are 0 to 11"),
        (FLAT, [[0, 12]], r"\(0, 12\) lies outside"),
        (FLAT, ["-13,0"], "lies outside"),
        (KEYED, ["goal[1:4]"], "lies outside 'goal', whose columns are 0 to 2"),
        (FLAT, ["0:3", "2:5"], "'0:3' and '2:5' overlap in column 2"),
        (FLAT, ["0:2 angle=4", "3:5"], "overlap in column 4"),
        (FLAT, ["0:3", "3:5"], "'0:3' and '3:5' differ in width: 3 and 2"),
        (FLAT, "0:3,4:7", "has 6 columns, and a point has 2 or 3.*semicolons"),
        (LOG, NAMES[:3], "'tcp_x' has 1 column,"),
        (FLAT, ["1,1"], "uses a column twice"),
        (FLAT, ["0:2 angle=1"], "uses a column twice"),
        (FLAT, ["3:3,0:2"], "the empty range '3:3'"),
        (FLAT, ["0,1-3"], "'1-3' is not a column"),
        (FLAT, ["0,1 2"], "'1 2' is not a column"),
        (FLAT, ["x,y"], "'x' is not a column"),
        (LOG, ["tcp_x,tpc_y"], "did you mean 'tcp_y'"),
        (KEYED, ["gaol[:2]"], "did you mean 'goal'"),
        (KEYED, ["goal[0:3:2]"], "'0:3:2' is not an index or a range"),
        (KEYED, ["0:3"], "column 0, which holds ids"),
        (FLAT, ["0:2 rotvec=2:5"], "lies in a plane"),
        (FLAT, ["0:3 wxyz=3:6"], "3 columns for wxyz, which takes 4"),
        (FLAT, ["0:3 quat=3:7"], "unknown option 'quat'"),
        (FLAT, ["0:3 rotvec=3:6 period=360"], "only an angle has a period"),
        (FLAT, ["0:2 angle=2 3:5 angle=5"], "gives an option twice"),
        (FLAT, "[0:3,4:7]", "not a list; write it as in '0:3; 4:7'"),
        (FLAT, [np.s_[0:6:2]], "with a step"),
        (FLAT, [[0.5, 1]], "points must be"),
        (Layout(box(40)), [f"{i}:{i + 2}" for i in range(0, 40, 2)], "20 points, and the limit is 16"),
    ],
)
def test_a_wrong_point_is_named(layout, given, message):
    with pytest.raises(ValueError, match=message):
        read(layout, given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([12], "the angle 12 lies outside"),
        ([4, "3:5"], "overlap in column 4"),
        (["4 angle=5"], "names its columns twice"),
        (["rotvec=1,1,2"], "uses a column twice"),
        ([""], "needs one of"),
        *(({4: period}, "give a number above 0") for period in (0, -1, math.inf, math.nan)),
    ],
)
def test_a_wrong_angle_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        FLAT.angles(Settings(angles=given).angles)


def test_an_orientation_takes_its_columns_period_and_a_position_does_not_wrap():
    angles = FLAT.angles({4: 360})
    points = reconciled(FLAT.points(["0:2", "2:4 angle=4"]), angles)
    check_apart(points, angles)
    assert str(points[1]) == "2:4 angle=4 period=360"
    with pytest.raises(ValueError, match="the point '3:5' and the angle 'angle=4 period=360' overlap"):
        check_apart(FLAT.points(["3:5"]), angles)


@pytest.mark.parametrize(
    ("layout", "given", "named"),
    [
        (FLAT, "0:3", "0:3"),
        (LOG, "0:2 angle=6 period=360", "tcp_x,tcp_y angle=yaw period=360"),
        (LOG, "7:10", "q[0:3]"),
        (LOG, "5:7", "5:7"),
        (KEYED, "8:11", "goal"),
        (KEYED, "1:4 wxyz=4:8", "arm.pose[0:3] wxyz=arm.pose[3:7]"),
        (KEYED, "8,10", "goal[0],goal[2]"),
    ],
)
def test_a_point_is_written_with_names_that_lead_back_to_it(layout, given, named):
    assert layout.named(*layout.points([given])) == named


@pytest.mark.parametrize("layout", [FLAT, LOG, KEYED])
def test_any_point_comes_back_from_its_text(layout):
    rng = random.Random(0)
    for _ in range(200):
        columns, kind = rng.sample(range(1, 12), 7), rng.choice(list(WIDTHS))
        columns = tuple(sorted(columns) if rng.random() < 0.5 else columns)
        period = rng.choice([math.tau, 360.0, 10 ** rng.uniform(-9, 9)]) if kind == "angle" else math.tau
        angle = Angle(columns[3 : 3 + WIDTHS[kind]], kind, period)
        point = rng.choice([Point(columns[:2]), Point(columns[:3], angle)])
        assert read(layout, str(point)) == read(layout, layout.named(point)) == (point,)
        assert layout.angles([str(angle)]) == layout.angles([layout.named(angle)]) == (angle,)


@pytest.mark.parametrize("layout", [FLAT, LOG, KEYED])
def test_garbage_is_refused_or_means_columns_of_the_observation(layout):
    rng, refused = random.Random(0), 0
    pieces = [
        *"0123459:,,-[] =.*;²٣\n\0",
        "goal",
        "tcp_x",
        "q",
        " angle=",
        " period=",
        " wxyz=",
        "9" * 30,
        "e9",
    ]
    for _ in range(1500):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 7)))
        for name in ("points", "angles"):
            try:
                found = getattr(layout, name)(getattr(Settings(**{name: text}), name))
            except ValueError as error:
                refused += 1
                assert any(word in str(error) for word in ("point", "angle")), text
            else:
                assert all(0 <= column < layout.width for item in found for column in item.columns)
                assert getattr(layout, name)(list(map(str, found))) == found
    assert 2000 < refused < 3000
