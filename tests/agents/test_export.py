import json

import numpy as np
import pytest
import typer
from gymnasium import spaces
from typer.testing import CliRunner

from pidm_agents import BC, PIDM, Demonstrations, NearestNeighbor, collect, load_agent
from pidm_agents.cli.export import export
from pidm_agents.data import trees
from pidm_agents.data.spaces import space_from_json
from pidm_agents.data.tasks import make_env
from pidm_agents.export import export_onnx

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

STATE = spaces.Box(-100, 100, (3,))
FORCE = spaces.Box(np.array([0.0, -1.0]), np.array([100.0, 3.0]), dtype=np.float64)
CHOICE = spaces.Discrete(3, start=-1)
NESTED = spaces.Dict(
    [
        ("pose", spaces.Box(-1, 1, (2, 2))),
        ("gear", spaces.Discrete(3, start=1)),
        ("hand", spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 1, ())])),
    ]
)


def batch(space, count):
    return trees.stack([space.sample() for _ in range(count)])


def trained(kind=PIDM, seen=STATE, taken=FORCE, **settings):
    if kind is BC:
        pytest.importorskip("imitation")
    seen.seed(0)
    taken.seed(1)
    demos = Demonstrations.from_arrays([batch(seen, 21) for _ in "abc"], [batch(taken, 20) for _ in "abc"])
    small = {} if issubclass(kind, NearestNeighbor) else {"updates": 10, "hidden": (16,), "batch_size": 16}
    return kind(None, demos, observation_space=seen, action_space=taken, **small | settings).learn()


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def assert_same_actions(agent, path, feed=lambda seen: {"observations": seen}, observations=None):
    result = export_onnx(agent, path)
    onnx.checker.check_model(path, full_check=True)
    session = session_of(path)
    for count in (1, 2, 101):
        seen = batch(agent.observation_space, count) if observations is None else observations[:count]
        inputs = {name: values.astype(np.float32) for name, values in feed(seen).items()}
        steps = np.arange(count)
        theirs, *place = session.run(
            [*result.outputs], inputs | ({"place": steps} if "place" in result.inputs else {})
        )
        ours, state = agent.predict(seen, (steps,))
        np.testing.assert_array_equal(place, state or [])
        if place:  # without a place, every episode is at its start
            np.testing.assert_allclose(session.run(None, inputs)[0], agent.predict(seen)[0], atol=1e-3)
        assert theirs.shape == ours.shape and theirs.dtype.kind == ours.dtype.kind
        np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("taken", [FORCE, CHOICE], ids=["continuous", "discrete"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (PIDM, {}),
        (PIDM, {"predictor": "nearest", "steering": "full", "idm_input": "displacement"}),
        (PIDM, {"predictor": "average", "steering": "controllable", "k": (3, 1)}),
        (PIDM, {"predictor": "tracking", "stickiness": 4}),
        (PIDM, {"predictor": "time", "steering": "full"}),
        (PIDM, {"predictor": "learned", "fourier_features": 4, "k": (1, 2)}),
        (PIDM, {"preset": "paper", "encoder_layers": (8, 8)}),
        (BC, {"fourier_features": 4, "encoder_layers": (8,)}),
        (NearestNeighbor, {}),
        (NearestNeighbor, {"neighbors": 4}),
    ],
    ids=["default", "nearest", "average", "tracking", "time", "learned", "paper", "bc", "copy", "vote"],
)
def test_every_agent(tmp_path, kind, settings, taken):
    assert_same_actions(trained(kind, taken=taken, **settings), tmp_path / "a.onnx")


@pytest.mark.parametrize(
    "taken",
    [
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        spaces.MultiBinary(3),
        spaces.Box(0, 9, (2,), np.int64),
        spaces.Box(-np.inf, np.inf, (2, 2)),
    ],
    ids=str,
)
def test_nested_observations_and_other_actions(tmp_path, taken):
    def feed(seen):
        flags, grip = seen["hand"]
        named = {"gear": seen["gear"], "hand.1": grip, "hand.0": flags, "pose": seen["pose"]}
        return {f"observations.{key}": values for key, values in named.items()}

    assert_same_actions(trained(seen=NESTED, taken=taken), tmp_path / "a.onnx", feed)


@pytest.mark.parametrize("neighbors", [1, 3, 1000])
def test_equally_near_states_give_one_answer(tmp_path, neighbors):
    agent = trained(NearestNeighbor, spaces.MultiDiscrete([9, 3, 2]), neighbors=neighbors)
    assert_same_actions(agent, tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("kind", "taken", "settings"),
    [
        (PIDM, FORCE, {"history": 3, "history_stride": 2}),
        (BC, CHOICE, {"history": "all"}),
        (BC, FORCE, {"history": 3, "recurrent": True}),
        (NearestNeighbor, CHOICE, {"history": 2, "history_actions": False}),
    ],
    ids=["window", "episode", "lstm", "copy"],
)
def test_a_history_is_carried_from_call_to_call(tmp_path, kind, taken, settings):
    agent = trained(kind, taken=taken, **settings)
    shapes = export_onnx(agent, tmp_path / "a.onnx").inputs
    session, state = session_of(tmp_path / "a.onnx"), None
    carried = {
        "steps": np.zeros(3, np.int64),
        "memory": np.zeros((3, *shapes["memory"]), np.float32),
        "last_actions": np.zeros((3, *taken.shape), np.float32 if taken is FORCE else np.int64),
    }
    for step in range(9):
        seen, starts = batch(STATE, 3), np.array([False, step == 5, False])
        carried["steps"][starts] = 0
        theirs, memory = session.run(["actions", "next_memory"], {"observations": seen, **carried})
        carried = {"steps": carried["steps"] + 1, "memory": memory, "last_actions": theirs}
        ours, state = agent.predict(seen, state, starts)
        np.testing.assert_allclose(theirs, ours, rtol=1e-3, atol=1e-3)


def test_a_loaded_navigation_agent_with_goal_flags(tmp_path):
    with make_env("PIDM-Maze-v0") as env:
        demos = collect(env, "planner", episodes=3, seed=0)
        PIDM(env, demos[:2], updates=20).learn().save(tmp_path / "maze.pidm")
    held_out = demos[2].observations
    seen = np.concatenate([held_out[:1], np.random.default_rng(0).permutation(held_out)])
    assert_same_actions(load_agent(tmp_path / "maze.pidm"), tmp_path / "a.onnx", observations=seen)


def test_the_file_describes_itself(tmp_path):
    export_onnx(trained(seen=NESTED, predictor="time"), tmp_path / "a.onnx")
    session = session_of(tmp_path / "a.onnx")
    header = json.loads(session.get_modelmeta().custom_metadata_map["pidm"])
    assert (header["format"], header["version"], header["agent"]) == ("pidm-onnx", 3, "pidm")
    assert space_from_json(header["task"]["observation_space"]) == NESTED
    assert space_from_json(header["task"]["action_space"]) == FORCE
    model = onnx.load(tmp_path / "a.onnx")
    assert header["inputs"] + header["optional_inputs"] == [given.name for given in model.graph.input]
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import) == 8
    assert session.get_outputs()[0].shape == ["batch", 2]
    assert [file.name for file in tmp_path.iterdir()] == ["a.onnx"]


@pytest.mark.parametrize("taken", [FORCE, CHOICE], ids=["continuous", "discrete"])
def test_a_file_with_other_actions_replaces_nothing(tmp_path, taken):
    class Reversed(NearestNeighbor):
        def predict(self, *arguments):
            actions, state = super().predict(*arguments)
            return -actions, state

    export_onnx(trained(NearestNeighbor, taken=taken), tmp_path / "a.onnx")
    old = (tmp_path / "a.onnx").read_bytes()
    with pytest.raises(ValueError, match="differ from the agent's"):
        export_onnx(trained(Reversed, taken=taken), tmp_path / "a.onnx")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]


def run(*words):
    app = typer.Typer()
    app.command()(export)
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_a_users_own_predictor_is_refused(tmp_path):
    def stay(observations, k):
        return observations

    agent = trained(predictor=stay)
    agent.save(tmp_path / "a.pidm")
    for attempt in (lambda: export_onnx(agent, tmp_path / "a.onnx"), lambda: run(tmp_path / "a.pidm")):
        with pytest.raises(ValueError, match="your own predictor, stay, is Python code"):
            attempt()
    assert not (tmp_path / "a.onnx").exists()


def test_the_command(tmp_path):
    trained().save(checkpoint := tmp_path / "a.pidm")
    assert "observations (batch, 3) -> actions (batch, 2)" in run(checkpoint)
    result = json.loads(run(checkpoint, "--out", tmp_path / "b.onnx", "--json"))
    assert result["inputs"] == {"observations": [3]} and result["largest_difference"] < 1e-3
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    with pytest.raises(ValueError, match="its source"):
        run(checkpoint, "--out", checkpoint)
    assert isinstance(load_agent(checkpoint), PIDM)
