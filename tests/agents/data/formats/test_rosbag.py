"""ROS 1 and ROS 2 bags, written by the writers of `rosbags`."""

import io
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from pidm_agents.cli.main import main
from pidm_agents.data.load import load_demos

pytest.importorskip("rosbags")
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
KINDS = ["ros1", "sqlite", "mcap"]
GRIP = "uint8 OPEN=1\nstring[] joint_names\nfloat32[] gaps\nbool closed\ngeometry_msgs/Point tip\nstring note"
STORES = {"ros1": get_typestore(Stores.ROS1_NOETIC), "ros2": get_typestore(Stores.ROS2_HUMBLE)}
for each in STORES.values():
    each.register(get_types_from_msg(GRIP, "hand_msgs/msg/Grip"))
    each.register(get_types_from_msg("trajectory_msgs/JointTrajectory trajectory", "hand_msgs/msg/Goal"))
EPOCH = 1_700_000_000 * 10**9
STATE, NUMBER = "sensor_msgs/msg/JointState", "std_msgs/msg/Float64"
ARRAY, TRAJECTORY = "std_msgs/msg/Float64MultiArray", "trajectory_msgs/msg/JointTrajectory"
ARM = {"observations": "/state", "actions": "/command", "rate": 10}


def build(store, kind, given):
    """A message with the `given` fields, and zeros for the rest."""

    def field(description, value):
        node, detail = description
        if node.name == "NAME":
            return build(store, detail, value or {})
        if node.name == "BASE":
            return ("" if detail[0] == "string" else 0) if value is None else value
        inner, size = detail
        items = [
            field(inner, v) for v in ([None] * size * (node.name == "ARRAY") if value is None else value)
        ]
        return items if inner[0].name == "NAME" or inner[1][0] == "string" else np.array(items, inner[1][0])

    return store.types[kind](**{name: field(d, given.get(name)) for name, d in store.fielddefs[kind][1]})


def write(path, messages, kind="mcap"):
    """A bag of (seconds, topic, type, fields). Fields of `None` declare a topic and send nothing."""
    store, path = STORES.get(kind, STORES["ros2"]), path.with_suffix(".bag" * (kind == "ros1"))
    path.parent.mkdir(exist_ok=True)
    if kind == "ros1":
        writer, serialize = rosbag1.Writer(path), store.serialize_ros1
    else:
        plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer, serialize = rosbag2.Writer(path, version=9, storage_plugin=plugin), store.serialize_cdr
    with writer:
        topics = {topic: name for _, topic, name, _ in messages}
        connections = {t: writer.add_connection(t, name, typestore=store) for t, name in topics.items()}
        for seconds, topic, name, fields in sorted(messages, key=lambda message: message[0]):
            if fields is not None:
                raw = serialize(build(store, name, fields), name)
                writer.write(connections[topic], EPOCH + round(seconds * 1e9), raw)
    return path


def joints(**positions):
    values = list(positions.values())
    return {"name": list(positions), "position": values, "velocity": [-value for value in values]}


def arm(offset=0):
    """States at 20 Hz whose joints swap places, and commands at 10 Hz that start 30 ms later."""
    messages = []
    for i in range(11):
        pair = [("wrist", 100 + i + offset), ("elbow", i + offset)]
        messages.append((i / 20, "/state", STATE, joints(**dict(pair[:: (-1) ** (i + offset)]))))
    return messages + [(0.03 + i / 10, "/command", STATE, joints(wrist=-i, elbow=i)) for i in range(5)]


def ticking(seconds, topic="/clock_hand"):
    return [(i / 10, topic, NUMBER, {"data": i}) for i in range(round(10 * seconds) + 1)]


@pytest.mark.parametrize("kind", KINDS)
def test_rows_take_the_latest_message_and_joints_go_by_name(tmp_path, kind):
    bag = write(tmp_path / "a", arm(), kind)
    for path in [bag, *bag.glob("*.mcap"), *bag.glob("*.db3")]:
        demos = load_demos(path, **ARM)
        # At 0.03 s the state of 0.05 s is nearer than that of 0 s, but still to come.
        assert demos.observations[0].tolist() == [[i, 100 + i] for i in (0, 2, 4, 6, 8)]
        assert demos.actions[0].tolist() == [[i, -i] for i in range(5)]
        assert demos.observation_names == ("/state.position[elbow]", "/state.position[wrist]")
        assert demos.action_names == ("/command.position[elbow]", "/command.position[wrist]")


def test_fields_and_joints_can_be_picked(tmp_path):
    bag = write(tmp_path / "a", arm())
    demos = load_demos(
        bag, **ARM | {"observations": "state.velocity, /state.position[el*]"}, joints="wrist,elbow"
    )
    assert demos.observations[0][1].tolist() == [-102, -2, 2] and demos.actions[0][1].tolist() == [-1, 1]
    again = load_demos(bag, **ARM | {"observations": demos.observation_names}, joints=["wrist", "elbow"])
    assert again.digest() == demos.digest()
    assert load_demos(bag, **ARM, joints="wrist").actions[0].shape == (5, 1)
    assert load_demos(bag, **ARM | {"actions": False}).actions == (None,)


def test_messages_with_some_of_the_joints_and_commands_without_positions(tmp_path):
    messages = [(i / 10, "/state", STATE, joints(**{"10": i, "2": -i})) for i in range(5)]
    messages += [(0.1 + i / 5, "/state", STATE, joints(grip=50 + i)) for i in range(2)]
    messages += [(i / 10, "/command", STATE, {"name": ["10", "2"], "velocity": [i, 7]}) for i in range(5)]
    (episode,) = load_demos(write(tmp_path / "a", messages), **ARM)
    assert episode.observations.tolist() == [[-1, 1, 50], [-2, 2, 50], [-3, 3, 51], [-4, 4, 51]]
    assert episode.actions[0].tolist() == [7, 1]


def test_a_trajectory_gives_its_points_in_turn_until_the_next_replaces_it(tmp_path):
    def trajectory(names, *points):
        due = [{"positions": [p, -p], "time_from_start": {"nanosec": ms * 10**6}} for ms, p in points]
        return {"joint_names": names, "points": due}

    messages = [
        (0, "/command", TRAJECTORY, trajectory(["a", "b"], (150, 1), (450, 2), (900, 3))),
        (0.4, "/command", TRAJECTORY, trajectory(["b", "a"], (100, 4), (250, 5), (900, 6))),
        (0.6, "/command", TRAJECTORY, trajectory([])),  # which stops the arm
    ]
    bag = write(tmp_path / "a", messages + ticking(0.7, "/state"))
    assert load_demos(bag, **ARM).actions[0][:, 0].tolist() == [1, 1, 2, 2, -4, -5, -5, -5]
    goals = load_demos(bag, **ARM | {"actions": "/command.points[-1].positions"})
    assert goals.actions[0][:, 0].tolist() == [3] * 4 + [-6] * 4


def stamped(seconds, clock=EPOCH):
    sec, nanosec = divmod(clock + round(seconds * 1e9), 10**9)
    return {"header": {"stamp": {"sec": sec, "nanosec": nanosec}}}


def plan(*targets):
    """A trajectory of one joint, with a point due every 0.2 s."""
    due = [{"time_from_start": {"nanosec": (i + 1) * 2 * 10**8}} for i in range(len(targets))]
    return {
        "joint_names": ["a"],
        "points": [p | {"positions": [x]} for p, x in zip(due, targets, strict=True)],
    }


@pytest.mark.parametrize("clock", [EPOCH, EPOCH + 2 * 10**9, 50 * 10**9])  # the recorder's, fast, simulated
@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (0.6, [1, 1, 2, 2, 3, 3, 7, 7, 8, 8, 9]),  # the old one goes on until then
        (0.3, [1, 1, 2, 7, 7, 8, 8, 9, 9, 9, 9]),
        (0.05, [1, 1, 2, 8, 8, 9, 9, 9, 9, 9, 9]),  # its first point was due before it came
    ],
)
def test_a_trajectory_starts_at_its_stamp(tmp_path, clock, start, expected):
    messages = [(i / 10, "/state", STATE, joints(a=i) | stamped(i / 10, clock)) for i in range(11)]
    for time, trajectory in [(0, plan(1, 2, 3, 4)), (0.3, plan(7, 8, 9) | stamped(start, clock))]:
        messages.append((time, "/command", TRAJECTORY, trajectory))
        messages.append((time, "/goal", "hand_msgs/msg/Goal", {"trajectory": trajectory}))
    bag, options = write(tmp_path / "a", messages), ARM | {"max_silence": 2}
    for name in ("/command", "/goal.trajectory"):
        assert load_demos(bag, **options | {"actions": name}).actions[0].ravel().tolist() == expected
    goals = load_demos(bag, **options | {"actions": "/command.points[-1].positions"}).actions[0]
    assert goals.ravel().tolist() == [4 if target < 7 else 9 for target in expected]


def test_a_trajectory_on_an_unknown_clock_is_refused(tmp_path):
    command = (0, "/command", TRAJECTORY, plan(1, 2) | stamped(50, clock=0))
    with pytest.raises(ValueError, match=r"/command: a trajectory's header\.stamp is .* on another clock"):
        load_demos(write(tmp_path / "a", [command, *ticking(0.4, "/state")]), **ARM)


POSE = {"position": {"x": 1, "y": 2, "z": 3}, "orientation": {"w": 4}}
TWIST = {"linear": {"x": 5}, "angular": {"z": 6}}
HAND = {"joint_names": ["b", "a"], "gaps": [1, 2], "closed": True, "tip": {"y": 3}, "note": "x"}
FRAMES = [
    {"child_frame_id": name, "transform": {"translation": {"x": x}}} for x, name in enumerate(["a", "b/c"])
]
TYPES = [
    ("geometry_msgs/msg/Twist", TWIST, "", [5, 0, 0, 0, 0, 6]),
    ("geometry_msgs/msg/Pose", POSE, ".position", [1, 2, 3]),
    ("geometry_msgs/msg/PoseStamped", {"pose": POSE}, "", [1, 2, 3, 0, 0, 0, 4]),
    ("nav_msgs/msg/Odometry", {"pose": {"pose": POSE}}, "", [1, 2, 3, 0, 0, 0, 4] + [0] * 6),
    ("nav_msgs/msg/Odometry", {"twist": {"twist": TWIST}}, ".twist.twist.angular.z", [6]),
    ("geometry_msgs/msg/Wrench", {"torque": {"y": 2}}, "", [0, 0, 0, 0, 2, 0]),
    ("sensor_msgs/msg/Joy", {"axes": [0.5, -1], "buttons": [1]}, "", [0.5, -1, 1]),
    (ARRAY, {"data": range(12), "layout": {"data_offset": 9}}, "", list(range(12))),
    (ARRAY, {"data": range(12)}, ".data[9:]", [9, 10, 11]),
    ("std_msgs/msg/Bool", {"data": True}, "", [1]),
    ("std_msgs/msg/Int32", {"data": -3}, ".data", [-3]),
    ("tf2_msgs/msg/TFMessage", {"transforms": FRAMES}, ".transforms[b/c].transform.translation", [1, 0, 0]),
    ("hand_msgs/msg/Grip", HAND, "", [2, 1, 1, 0, 3, 0]),
]


@pytest.mark.parametrize("kind", ["ros1", "sqlite"])
def test_the_usual_types_and_a_custom_one(tmp_path, kind):
    types = [row for row in TYPES if row[0] in STORES.get(kind, STORES["ros2"]).fielddefs]
    messages = [(t, f"/t{i}", row[0], row[1]) for i, row in enumerate(types) for t in (0, 0.1)]
    names = [f"/t{i}{row[2]}" for i, row in enumerate(types)]
    demos = load_demos(write(tmp_path / "a", messages, kind), observations=names, actions=False, rate=10)
    assert demos.observations[0][1].tolist() == [value for row in types for value in row[3]]
    assert demos.observation_names[0] == "/t0.linear.x" and demos.observation_names[-6].endswith(".gaps[a]")


@pytest.mark.parametrize(
    "change",
    [
        "DROP TABLE message_definitions; UPDATE schema SET schema_version = 3",
        "DELETE FROM message_definitions",
        "DELETE FROM message_definitions WHERE topic_type LIKE 'hand%'",
        "UPDATE message_definitions SET encoding = '', encoded_message_definition = ''",
        "UPDATE message_definitions SET encoding = 'unknown' WHERE topic_type LIKE 'hand%'",
        "UPDATE message_definitions SET encoded_message_definition = '' WHERE topic_type LIKE 'hand%'",
        "UPDATE message_definitions SET encoded_message_definition = '?!' WHERE topic_type LIKE 'hand%'",
    ],
)
def test_a_bag_that_lacks_definitions(tmp_path, change):
    bag = write(tmp_path / "a", [*arm(), (0.03, "/hand", "hand_msgs/msg/Grip", HAND)], "sqlite")
    with closing(sqlite3.connect(bag / "a.db3")) as database:
        database.executescript(change)
    stored = (bag / "a.db3").read_bytes()
    assert load_demos(bag, **ARM).digest() == load_demos(bag / "a.db3", **ARM).digest()
    options = ARM | {"actions": "/hand.gaps"}
    with pytest.raises(ValueError, match=r"does not define hand_msgs/msg/Grip.*definitions="):
        load_demos(bag, **options)
    (folder := tmp_path / "src/hand_msgs/msg").mkdir(parents=True)
    (folder / "Grip.msg").write_bytes(GRIP.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "Unused.msg").write_text("?!")
    (episode,) = load_demos(bag, **options, definitions=tmp_path / "src")
    assert (episode.observations[1].tolist(), episode.actions[1].tolist()) == ([2, 102], [2, 1])
    assert (bag / "a.db3").read_bytes() == stored


def test_an_mcap_bag_with_a_definition_that_the_recorder_did_not_find(tmp_path):
    bag = write(tmp_path / "a", arm())
    digest = load_demos(bag, **ARM).digest()
    (bag / "a.mcap").write_bytes((bag / "a.mcap").read_bytes().replace(b"ros2msg", b"unknown"))
    assert load_demos(bag, **ARM).digest() == digest


def test_a_definition_of_another_version_is_refused(tmp_path):
    bag = write(tmp_path / "a", [*arm(), (0.03, "/hand", "hand_msgs/msg/Grip", HAND)], "sqlite")
    with closing(sqlite3.connect(bag / "a.db3")) as database:
        database.executescript("DELETE FROM message_definitions")
    (folder := tmp_path / "hand_msgs/msg").mkdir(parents=True)
    (folder / "Grip.msg").write_text(GRIP.replace("float32", "int32"))
    with pytest.raises(ValueError, match="recorded with another version of hand_msgs/msg/Grip"):
        load_demos(bag, **ARM | {"actions": "/hand.gaps"}, definitions=folder)


def test_a_definition_in_idl(tmp_path):
    bag = write(tmp_path / "a", [*arm(), (0, "/count", NUMBER, {"data": 3})], "sqlite")
    idl = "module std_msgs { module msg { struct Float64 { double level; }; }; };"
    with closing(sqlite3.connect(bag / "a.db3")) as database, database:
        database.execute(
            "UPDATE message_definitions SET encoding = 'ros2idl', encoded_message_definition = ? "
            "WHERE topic_type = ?",
            (f"{'=' * 80}\nIDL: {NUMBER}\n{idl}", NUMBER),
        )
    assert load_demos(bag, **ARM | {"actions": "/count.level"}).actions[0][0] == 3


def test_cameras(tmp_path):
    def raw(level):  # with two bytes of padding after each row
        return {
            "height": 4,
            "width": 6,
            "step": 20,
            "encoding": "bgr8",
            "data": ([level, 0, 9] * 6 + [0, 0]) * 4,
        }

    def packed(level):
        Image.new("RGB", (6, 4), (9, 0, level)).save(file := io.BytesIO(), "PNG")
        return {"format": "png", "data": list(file.getvalue())}

    messages = [(i / 4, "/raw", "sensor_msgs/msg/Image", raw(i)) for i in range(3)]
    messages += [(i / 20, "/png", "sensor_msgs/msg/CompressedImage", packed(i)) for i in range(11)]
    messages += [(0, "/mosaic", "sensor_msgs/msg/Image", raw(0) | {"encoding": "bayer_rggb8"})]
    bag = write(tmp_path / "a", arm() + messages)
    seen = load_demos(bag, **ARM | {"observations": "/state,/raw,/png"}).observations[0]
    assert seen["/raw"][:, 3, 5].tolist() == [[9, 0, level] for level in (0, 0, 0, 1, 1)]
    assert seen["/png"][:, 3, 5].tolist() == [[9, 0, level] for level in (0, 2, 4, 6, 8)]
    assert seen["/state"].shape == (5, 2)
    assert load_demos(bag, **ARM | {"observations": "/raw"}, image_size=2).observations[0].shape == (
        5,
        2,
        3,
        3,
    )
    with pytest.raises(ValueError, match="/mosaic is encoded as 'bayer_rggb8'"):
        load_demos(bag, **ARM | {"observations": "/mosaic"})
    with pytest.raises(ValueError, match="/raw is a camera"):
        load_demos(bag, **ARM | {"actions": "/raw"})


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def first_frame(folder, kind, fields):
    camera = (0, "/camera", f"sensor_msgs/msg/{kind}", fields | {"data": list(fields["data"])})
    bag = write(folder / "a", [camera, *ticking(0.2, "/command")])
    return load_demos(bag, **ARM | {"observations": "/camera"}).observations[0][0]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("png", [200, 0, 9]),
        ("", [200, 0, 9]),
        ("rgb8; png compressed bgr8", [200, 0, 9]),
        ("bayer_rggb8; png compressed bgr8", [200, 0, 9]),
        ("rgb8; png compressed rgb8", [9, 0, 200]),
        ("bgr8; png compressed rgb8", [9, 0, 200]),
        ("rgb8; png compressed ", [9, 0, 200]),
    ],
)
def test_a_compressed_image_follows_its_format(tmp_path, form, expected):
    fields = {"format": form, "data": png(np.uint8([[[200, 0, 9]]]))}
    assert first_frame(tmp_path, "CompressedImage", fields).ravel().tolist() == expected


@pytest.mark.parametrize("form", ["h264", "16UC1; compressedDepth rvl", "bayer_rggb8; png compressed mono8"])
def test_an_unreadable_format_is_named(tmp_path, form):
    with pytest.raises(ValueError, match=f"has the format '{form}'"):
        first_frame(tmp_path, "CompressedImage", {"format": form, "data": png(np.uint8([[7]]))})


MILLIMETRES, ROW = np.uint16([[0, 500, 1250]]), {"height": 1, "width": 3}
INVERSE_DEPTH = struct.pack("<iff", 0, 1000, -100) + png(np.uint16([[0, 1900, 700]]))


@pytest.mark.parametrize(
    "fields",
    [
        ROW | {"encoding": "16UC1", "step": 8, "data": MILLIMETRES.tobytes() + bytes(2)},
        ROW
        | {"encoding": "mono16", "step": 6, "is_bigendian": 1, "data": MILLIMETRES.astype(">u2").tobytes()},
        ROW | {"encoding": "32FC1", "step": 12, "data": np.float32([np.nan, 0.5, 1.25]).tobytes()},
        {"format": "16UC1; png compressed ", "data": png(MILLIMETRES)},
        {"format": "16UC1; compressedDepth", "data": bytes(12) + png(MILLIMETRES)},
        {"format": "32FC1; compressedDepth png", "data": INVERSE_DEPTH},
    ],
)
def test_depth_is_read_in_metres(tmp_path, fields):
    frame = first_frame(tmp_path, "Image" if "encoding" in fields else "CompressedImage", fields)
    assert frame.dtype == np.float32 and frame.tolist() == [[[0], [0.5], [1.25]]]


def test_bags_whose_fields_fill_in_another_order_are_lined_up(tmp_path):
    for name, early in [("a", {"axes": [0.5]}), ("b", {"buttons": [1]})]:
        sticks = [early, {"axes": [0.5], "buttons": [1]}]
        messages = [(i / 10, "/command", "sensor_msgs/msg/Joy", fields) for i, fields in enumerate(sticks)]
        write(tmp_path / name, messages + ticking(0.3, "/state"))
    assert [actions[0].tolist() for actions in load_demos(tmp_path, **ARM).actions] == [[0.5, 1]] * 2


@pytest.mark.parametrize("kind", ["ros1", "mcap"])
def test_a_folder_has_an_episode_a_bag(tmp_path, kind):
    for number in (10, 9):
        write(tmp_path / f"take{number}", arm(number), kind)
    for format in ["rosbag", None]:
        assert [e.observations[0].tolist() for e in load_demos(tmp_path, format=format, **ARM)] == [
            [9, 109],
            [10, 110],
        ]
    renamed = [(t, topic, STATE, fields | {"name": ["a", "b"]}) for t, topic, _, fields in arm()]
    other = write(tmp_path / "take11", renamed, kind)
    with pytest.raises(ValueError, match=r"take11.* lack '/state\.position\[elbow\]'"):
        load_demos(tmp_path, **ARM)
    if kind == "mcap":
        (other / "metadata.yaml").unlink()
        with pytest.raises(ValueError, match=r"take11 is missing its metadata\.yaml"):
            load_demos(tmp_path, **ARM)


@pytest.mark.parametrize(
    ("kept", "warning"),
    [
        (lambda t: not 1 < t < 2.5, r"/command is silent for 1\.5 s from 1 s on"),
        (lambda t: t <= 2, "/command is silent for 2 s from 2 s on"),
        (lambda t: t == 0, "/command is silent for 4 s from 0 s on"),
        (lambda t: t >= 3, "/command is silent for the first 3 s"),
    ],
)
def test_a_silent_topic_is_warned_of(tmp_path, kept, warning):
    bag = write(tmp_path / "a", ticking(4, "/state") + [m for m in ticking(4, "/command") if kept(m[0])])
    with pytest.warns(UserWarning, match=warning):
        warned = load_demos(bag, **ARM)
    assert load_demos(bag, **ARM, max_silence=5).digest() == warned.digest()


def test_a_lost_sensor_is_refused_but_a_slow_topic_is_not(tmp_path):
    states = [(i / 10, "/state", STATE, joints(a=i, b=i) if i < 10 else joints(a=i)) for i in range(41)]
    bag = write(tmp_path / "a", states + ticking(4, "/command")[::10])
    with pytest.raises(ValueError, match=r"/state\.position\[b\] is silent for 3\.1 s.*stale.*max_silence=4"):
        load_demos(bag, **ARM)
    assert load_demos(bag, **ARM, max_silence=4).steps == 41
    assert load_demos(bag, **ARM | {"observations": "/state.position[a]"}).steps == 41


def test_a_late_topic_may_not_cut_off_actions(tmp_path):
    bag = write(tmp_path / "a", ticking(4, "/state") + ticking(4, "/command") + ticking(4, "/grip")[30:])
    options = ARM | {"actions": "/command,/grip"}
    with pytest.raises(ValueError, match=r"/grip is silent for the first 3 s.*would be lost.*max_silence=3"):
        load_demos(bag, **options)
    assert load_demos(bag, **options, max_silence=3).steps == 11


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    messages = [
        (0, "/unused", NUMBER, None),
        (0, "/words", "std_msgs/msg/String", {"data": "go"}),
        (0, "/short", STATE, {"name": ["a", "b"], "position": [1]}),
        (0, "/twice", STATE, {"name": ["a", "a"], "position": [1, 2]}),
        (0, "/nan", STATE, joints(a=1, b=np.nan)),
        (0, "/wide", ARRAY, {"data": range(5000)}),
        (0.5, "/late", NUMBER, {"data": 1}),
        *((i / 10, "/ragged", ARRAY, {"data": range(3 - i)}) for i in range(2)),
    ]
    return write(tmp_path_factory.mktemp("bags") / "a", arm() + messages)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (
            {"observations": None},
            r"/command \(sensor_msgs/msg/JointState, 5 messages.*/state \(.*11 messages",
        ),
        ({"actions": None}, "name its topics"),
        ({"rate": None}, "the rows a second"),
        ({"rate": "30Hz"}, "rate must be a positive number"),
        ({"rate": 1e12}, "past the limit of 8 GB"),
        ({"actions": "/comand.position"}, "has no topic '/comand'; it holds /command"),
        ({"actions": "/unused"}, "has no messages on '/unused'"),
        ({"actions": "/command.positions"}, "did you mean 'position'"),
        ({"actions": "/command.effort"}, "no message of /command has numbers there"),
        ({"actions": "/command.position[0]"}, "its joints are 'elbow', 'wrist'"),
        ({"joints": "elbow,knee"}, "has no joint 'knee'"),
        ({"actions": "/words"}, "no message of /words has numbers"),
        ({"actions": "/short"}, r"/short\.position has 1 values for 2 joints"),
        ({"actions": "/twice"}, "names a joint twice"),
        ({"actions": "/nan"}, r"/nan\.position\[b\] is nan at step 0"),
        ({"actions": "/wide"}, "5,000 values, past the limit of 4,096"),
        ({"actions": "/late"}, "only 0 s after /late starts"),
        ({"actions": "/ragged"}, r"/ragged\.data has 2 values, but had 3 before"),
    ],
)
def test_an_error_names_its_cause(faulty, options, error):
    with pytest.raises(ValueError, match=error):
        load_demos(faulty, **ARM | options)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_bag_gives_the_same_rows_or_an_error(tmp_path, kind):
    bag = write(tmp_path / "a", arm(), kind)
    file = next(bag.glob("a.*"), bag)
    whole, digest, refused = file.read_bytes(), load_demos(bag, **ARM).digest(), 0
    for size in np.random.default_rng(0).integers(1, len(whole), 6):
        file.write_bytes(whole[:size])
        try:
            assert load_demos(bag, **ARM).digest() == digest
        except ValueError as error:
            refused += str(bag) in str(error)
    assert refused >= 4


def test_convert(tmp_path):
    bag, target = write(tmp_path / "a", arm()), tmp_path / "out.npz"
    read = ["--read=observations=/state", "--read=actions=/command.position", "--read=rate=10"]
    assert main(["convert", str(bag), str(target), *read]) == 0
    converted, direct = load_demos(target), load_demos(bag, **ARM)
    assert (converted.digest(), converted.observation_names) == (direct.digest(), direct.observation_names)
