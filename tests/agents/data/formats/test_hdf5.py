"""HDF5 files with a group an episode, and files that hold less than they seem to."""

import json
from pathlib import Path

import numpy as np
import pytest

from pidm_agents.data.demonstrations import Demonstrations, Episode
from pidm_agents.data.load import load_demos
from pidm_agents.data.save import save_demos

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.filterwarnings("error")
SEEN = np.arange(1, 13, dtype=np.float32).reshape(6, 2)
TAKEN = -SEEN[:5, :1]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trajectory.h5"


@pytest.mark.parametrize("name", ["traj_{}", "episodes/ep{}", "data/{}", "run {} left"])
@pytest.mark.parametrize(
    ("seen", "taken"), [("obs", "actions"), ("Observations", "action"), ("state", "act")]
)
def test_a_group_an_episode(path, name, seen, taken):
    with h5py.File(path, "w") as file:
        file["camera_0/matrix"] = np.eye(3)
        for i in (10, 2):
            group = file.create_group(name.format(i))
            group.update({seen: SEEN + i, taken: TAKEN, "reward": np.ones(5)})
            group["terminated"] = [0, 0, 1, 1, i == 2]  # ManiSkill plays on after a success
    demos = load_demos(path)
    assert [(e.observations[0, 0], len(e), e.terminated) for e in demos] == [(3, 5, True), (11, 5, False)]
    assert np.array_equal(demos[1].actions, TAKEN) and demos[0].rewards.sum() == 5


def test_maniskills_nested_keys_and_its_list_of_episodes(path):
    with h5py.File(path, "w") as file:
        file.create_group("traj_0/obs")  # as its obs_mode "none" leaves it
        file["traj_0"].update({"env_states/actors/cube": SEEN, "actions/arm": TAKEN, "actions/grip": -TAKEN})
    with pytest.raises(ValueError, match="observations=env_states"):
        load_demos(path)
    (episode,) = load_demos(path, observations="env_states")
    assert np.array_equal(episode.observations, SEEN) and episode.actions[0].tolist() == [-1, 1]
    with h5py.File(path, "a") as file:
        file["traj_0/obs"].update({"agent/qpos": SEEN, "agent/qvel": -SEEN, "extra/goal": SEEN})
    assert list(load_demos(path)[0].observations) == ["agent", "extra"]
    assert load_demos(path, observations="agent", flatten=True)[0].observations[0].tolist() == [1, 2, -1, -2]
    path.with_suffix(".json").write_text(json.dumps({"episodes": [{"episode_id": 0}, {"episode_id": 1}]}))
    with pytest.warns(UserWarning, match="'traj_1', missing"):
        load_demos(path)


def test_groups_with_other_keys_and_groups_that_are_no_episodes(path):
    with h5py.File(path, "w") as file:
        for i in range(2):
            file.update({f"run_{i}/obs": SEEN[:5], f"run_{i}/force": TAKEN})
    with pytest.raises(ValueError, match=r"'force'.*actions=KEY"):
        load_demos(path)
    assert len(load_demos(path, actions="force")) == 2
    assert len(load_demos(path, observations="run_1/obs", actions="run_1/force", episode=False)) == 1
    with h5py.File(path, "a") as file:
        file.create_group("run_2")
    with pytest.raises(ValueError, match="run_2 has no obs"):
        load_demos(path, actions="force")


@pytest.mark.parametrize("prefix", ["data/demo_0/", ""])
def test_the_order_in_which_keys_were_written_changes_nothing(path, prefix):
    def write(keys):
        with h5py.File(path, "w", track_order=True) as file:
            group = file.create_group(prefix, track_order=True) if prefix else file
            seen = group.create_group("obs", track_order=True)
            for key in keys:
                seen[key] = group[f"u_{key}"] = np.full((3, 1), float(ord(key)))

    options = {"observations": None if prefix else "obs/*", "actions": "u_*", "flatten": True}
    options |= {} if prefix else {"episode": False}
    write("ab")
    plain = load_demos(path, **options)
    write("ba")
    assert load_demos(path, **options).digest() == plain.digest()


def allocate(path, prefix, written, chunks):
    with h5py.File(path, "w") as file:
        for key in ("obs", "actions"):
            dataset = file.create_dataset(prefix + key, (40, 2), "f4", chunks=chunks)
            if written:
                dataset[:written] = 1


@pytest.mark.parametrize("prefix", ["data/demo_0/", "traj_0/", ""])
def test_rows_that_were_allocated_and_never_written(path, prefix):
    options = {} if prefix else {"episode": False}
    for written, chunks, message in [(10, (10, 1), "2 of its 8 chunks written"), (0, None, "never written")]:
        allocate(path, prefix, written, chunks)
        with pytest.raises(ValueError, match=message):
            load_demos(path, **options)
    for chunks in (None, (40, 2)):
        allocate(path, prefix, 15, chunks)
        with pytest.warns(UserWarning, match="only zeros from row 15 on"):
            assert load_demos(path, **options).steps == 15
    allocate(path, prefix, 15, (10, 2))
    assert load_demos(path, sparse=True, **options).steps == 40


def test_robomimics_counts_are_believed(path):
    allocate(path, "data/demo_0/", 15, (10, 2))

    def load(steps, total):
        with h5py.File(path, "a") as file:
            file["data/demo_0"].attrs["num_samples"], file["data"].attrs["total"] = steps, total
        return load_demos(path)

    assert load(15, 15)[0].observations.tolist() == [[1, 1]] * 15
    with pytest.warns(UserWarning, match=r"30 steps .* holds 15; some are missing"):
        load(15, 30)
    with pytest.raises(ValueError, match="2 of its 3 chunks"):
        load(25, 25)
    with pytest.raises(ValueError, match=r"50 steps .* holds 40"):
        load(50, 50)


def test_an_unwritten_final_observation_and_flags_written_only_where_set(path):
    with h5py.File(path, "w") as file:
        group = file.create_group("data/demo_0")
        group.update({"obs/x": SEEN[:5], "actions": TAKEN})
        group.create_dataset("dones", (5,), bool, chunks=(1,))[4] = True
    assert load_demos(path)[0].terminated
    with h5py.File(path, "a") as file:
        file.create_dataset("data/demo_0/next_obs/x", (5, 2), "f4", chunks=(1, 2))[:4] = 1
    with pytest.raises(ValueError, match=r"next_obs/x.*4 of its 5 chunks"):
        load_demos(path)


def test_a_missing_source_or_filter_is_named(path):
    layout = h5py.VirtualLayout((6, 2), "f4")
    layout[:] = h5py.VirtualSource("part.h5", "x", (6, 2))
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("obs", layout)
        packed = file.create_dataset(
            "x", (6, 2), "f4", chunks=(6, 2), compression=300, allow_unknown_filter=True
        )
        packed.id.write_direct_chunk((0, 0), b"packed")
    with pytest.raises(ValueError, match=r"part\.h5, which is missing"):
        load_demos(path, actions=False)
    with pytest.raises(ValueError, match="compression filter 300"):
        load_demos(path, observations="x", actions=False)


def test_env_args_are_written_for_robomimic_and_not_needed(path):
    save_demos(Demonstrations([Episode(SEEN, TAKEN)], "Pendulum-v1"), path)
    with h5py.File(path, "a") as file:
        assert json.loads(file["data"].attrs["env_args"]) == {
            "env_name": "Pendulum-v1",
            "type": 2,
            "env_kwargs": {},
        }
        file["data"].attrs.clear()
    assert np.array_equal(load_demos(path)[0].observations, SEEN)


@pytest.mark.parametrize("actions", [TAKEN[:, 0], np.arange(5), np.ones((5, 2, 2))])
def test_robomimic_gets_its_key_and_a_table_of_actions(path, actions):
    save_demos(Demonstrations([Episode(SEEN, actions)], "Pendulum-v1"), path)
    with h5py.File(path) as file:
        episode = file["data/demo_0"]
        assert [*episode["obs"], *episode["next_obs"]] == ["flat", "flat"]
        assert episode["actions"].shape == (5, actions[0].size)
    assert np.array_equal(load_demos(path)[0].actions, actions)


def test_keyed_observations_do_not_claim_to_be_of_robomimics_gym_type(path):
    save_demos(Demonstrations([Episode({"a": SEEN, "b": SEEN}, TAKEN)], "Reach-v0"), path)
    with h5py.File(path) as file:
        assert json.loads(file["data"].attrs["env_args"])["type"] is None


def test_padding_in_a_group_is_left_out(path):
    with h5py.File(path, "w") as file:
        marks = {"is_pad": [0, 0, 0, 1, 1], "dones": [0, 0, 1, 0, 0]}
        file.create_group("data/demo_0").update({"obs/x": SEEN[:5], "actions": TAKEN, **marks})
    (episode,) = load_demos(path)
    assert np.array_equal(episode.observations, SEEN[:3]) and len(episode) == 3 and episode.terminated


def test_groups_whose_action_keys_differ_are_not_joined_by_position(path):
    with h5py.File(path, "w") as file:
        for number, second in enumerate(["grip", "wrist"]):
            file.update(
                {f"traj_{number}/{key}": TAKEN for key in ("obs", "actions/arm", f"actions/{second}")}
            )
    with pytest.raises(ValueError, match="traj_1 has the actions 'actions/arm', 'actions/wrist'"):
        load_demos(path)


def test_a_released_file_with_the_key_state_and_one_axis_of_actions_opens():
    (episode,) = demos = load_demos(Path(__file__).parents[1] / "fixtures/release-0.2.0.hdf5")
    assert (demos.env_id, demos.observation_names, episode.rewards) == ("Slider-v0", ("x", "speed"), None)
    assert episode.observations.tolist() == [[0.5, 1], [1.5, 2], [2.5, 3]]
    assert episode.actions.tolist() == [0.25, 0.75]
