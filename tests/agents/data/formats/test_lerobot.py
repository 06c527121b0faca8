"""LeRobot's three layouts: their metadata, tables and faults."""

import shutil

import numpy as np
import pandas as pd
import pytest
from lerobot_sets import CAMERA, LENGTHS, POINTER, STATE, TASKS, arrow, picture, save, shown, steps, write
from PIL import Image

from pidm_agents.data.load import load_demos

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def firsts(demos):
    return [episode.observations[0, 0] for episode in demos]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_states_and_chosen_episodes(tmp_path, version):
    demos = load_demos(write(tmp_path, version))
    assert np.concatenate(demos.observations)[:, 0].tolist() == list(range(22))
    assert list(map(len, demos)) == LENGTHS and demos.actions[2][0].tolist() == [15.5, 15]
    assert demos.observation_names == (("lift", "grip") if version > 1 else (f"{STATE}[0]", f"{STATE}[1]"))
    for episodes, expected in [
        (1, [6]),
        ([2, 0], [0, 15]),
        ("1:3", [6, 15]),
        (range(2), [0, 6]),
        (":1,2", [0, 15]),
    ]:
        assert firsts(load_demos(tmp_path, episodes=episodes)) == expected
    with pytest.raises(ValueError, match="is missing episode 3"):
        load_demos(tmp_path, episodes="2:4")
    for episodes in (-1, "1-2", [], True, "0:9999999999"):
        with pytest.raises(ValueError, match=r"^episodes= (takes|names more)"):
            load_demos(tmp_path, episodes=episodes)


@pytest.mark.parametrize("version", [2, 3])
def test_other_episodes_are_not_read(tmp_path, version):
    last = sorted(write(tmp_path, version).glob("data/*/*"))[-1]
    assert load_demos(last).observation_names == ("lift", "grip")  # a lone file finds its metadata
    last.write_bytes(b"broken")
    assert firsts(load_demos(tmp_path, episodes="0:2")) == [0, 6]


def test_a_lone_arrow_file_in_either_form(tmp_path):
    rows = arrow.Table.from_pandas(steps())
    for new in (arrow.ipc.new_file, arrow.ipc.new_stream):
        with new(str(tmp_path / "a.arrow"), rows.schema) as writer:
            writer.write_table(rows, max_chunksize=4)
        assert firsts(load_demos(tmp_path / "a.arrow")) == [0, 6, 15]
    whole = (tmp_path / "a.arrow").read_bytes()
    for size in range(len(whole) - 1000, len(whole), 8):  # which passes the end of a batch
        (tmp_path / "a.arrow").write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"a\.arrow is cut off"):
            load_demos(tmp_path / "a.arrow")


def test_what_the_datasets_library_writes(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = {
        CAMERA: datasets.Image(),
        STATE: datasets.Sequence(datasets.Value("float32"), length=2),
        "action": datasets.Array2D((1, 2), "float32"),
        "episode_index": datasets.Value("int64"),
    }
    rows = {key: steps()[key].tolist() for key in (STATE, "episode_index")}
    rows |= {
        "action": [[a] for a in steps().action],
        CAMERA: [Image.fromarray(picture(i)) for i in range(22)],
    }
    dataset = datasets.Dataset.from_dict(rows, datasets.Features(features))
    dataset.save_to_disk(tmp_path / "a/train", num_shards=2)
    dataset.to_parquet(tmp_path / "b.parquet")
    for path in (tmp_path / "a", tmp_path / "b.parquet"):
        (episode,) = load_demos(path, observations=[STATE, CAMERA], episodes=2)
        assert shown(episode.observations[CAMERA]) == episode.observations[STATE][:, 0].tolist()
        assert episode.actions[0].tolist() == [15.5, 15]


def test_the_order_of_columns_does_not_matter(tmp_path):
    table = steps(**{"observation.environment_state": 7.0, "action_grip": 8.0, "action_base": 9.0})
    for name, columns in {"a": table.columns, "b": table.columns[::-1]}.items():
        save(tmp_path / f"{name}.parquet", table[columns])
        (episode, *_) = load_demos(tmp_path / f"{name}.parquet")
        assert (episode.observations[1].tolist(), episode.actions[1].tolist()) == ([1, -1, 7], [1.5, 1, 9, 8])
    save(
        tmp_path / "plain.parquet", pd.DataFrame({"obs_x": [1, 1], "obs_speed": 2, "action": 0, "episode": 0})
    )
    assert load_demos(tmp_path / "plain.parquet").observation_names == (
        "obs_x",
        "obs_speed",
    )  # as in a CSV file


def test_the_metadata_gives_the_order_types_and_names(tmp_path):
    world = "observation.environment_state"
    table = steps(**{world: [[7.0, 8.0]] * 22, "obs_debug": 0.1, "action_source": 3})
    features = {
        world: {"dtype": "float32", "shape": [2], "names": {"grip": 1, "lift": 0}},
        STATE: {"dtype": "float32", "shape": [2], "names": {"motors": ["lift", "grip"]}},
        "action": {"dtype": "int64", "shape": [2]},
    }
    demos = load_demos(write(tmp_path, 2, table, features=features))
    assert demos.observations[0][1].tolist() == [7, 8, 1, -1] and demos.observations[0].dtype == np.float32
    assert demos.observation_names == ("lift", "grip", f"{STATE}[lift]", f"{STATE}[grip]")
    assert demos.actions[0][1].tolist() == [1.5, 1]  # a type that would change a value is not believed
    with pytest.warns(UserWarning, match="only 'action' was read.*actions=action,action_source"):
        load_demos(write(tmp_path, 2, table, features=features | {"action_source": {}}))
    with pytest.warns(UserWarning, match=r"'action' has a width of 2, but.*\[3\]"):
        load_demos(write(tmp_path, 2, table, features=features | {"action": {"shape": [3]}}))
    with pytest.raises(ValueError, match=f"lacks the column '{world}'"):
        load_demos(write(tmp_path, 2, features=features))


def test_flags_are_no_actions(tmp_path):
    flags = {
        "action_is_pad": False,
        "action_mask_0": 1,
        "action_mask": [[True, True]] * 22,
        "obs_is_pad": False,
    }
    save(file := tmp_path / "a.parquet", steps(**flags))
    assert (load_demos(file).observations[0].shape, load_demos(file).actions[0].shape) == ((6, 2), (6, 2))
    assert load_demos(file, observations=f"{STATE},action_mask").observations[0].shape == (6, 4)
    save(file, steps(**flags).drop(columns="action"))
    with pytest.raises(ValueError, match="has no action"):
        load_demos(file)


@pytest.mark.parametrize(("mark", "on_padding"), [("action_is_pad", True), ("is_pad", 1), ("valid", False)])
@pytest.mark.parametrize("observations", [STATE, [STATE, CAMERA]])
def test_padding_is_no_step_and_no_fault(tmp_path, mark, on_padding, observations):
    real = steps(**{mark: not on_padding, "attention_mask": [[1] * (1 + i % 3) for i in range(22)]})
    filler = real.loc[[5, 5, 5]].assign(**{mark: bool(on_padding), "task_index": -1})
    write(tmp_path, 2, pd.concat([real[:6], filler, real[6:]]), videos=True)
    demos = load_demos(tmp_path, observations=observations)
    assert list(map(len, demos)) == LENGTHS
    if CAMERA in observations:
        assert shown(np.concatenate([seen[CAMERA] for seen in demos.observations])) == list(range(22))


@pytest.mark.parametrize("version", [2, 3])
def test_mixed_tasks_are_refused_until_some_are_picked(tmp_path, version):
    write(tmp_path, version, steps(task_index=np.repeat([1, 0, 1], LENGTHS)))
    with pytest.raises(
        ValueError, match=r"mixes 2 tasks.*0 \('Pick it up, gently'\), 1 \('Put it down'\).*task="
    ):
        load_demos(tmp_path)
    for task, expected in [
        (0, [6]),
        (TASKS[0], [6]),
        ("put*", [0, 15]),
        ([0, 1], [0, 6, 15]),
        ("*", [0, 6, 15]),
    ]:
        assert firsts(load_demos(tmp_path, task=task)) == expected
    assert firsts(load_demos(tmp_path, task=1, episodes="1:3")) == [15]
    with pytest.raises(ValueError, match=r"has no task 'wave', only 0 \('Pick"):
        load_demos(tmp_path, task="wave")
    in_stages = steps(task_index=steps().frame_index // 6)  # the first episode ends before the second stage
    assert len(load_demos(write(tmp_path, version, in_stages))) == 3


def test_a_task_that_was_typed_twice_is_one(tmp_path):
    write(tmp_path, 2, steps(task_index=np.repeat([1, 0, 1], LENGTHS)))
    texts = [{"task_index": 0, "task": "Pick it up."}, {"task_index": 1, "task": "pick it  up"}]
    save(tmp_path / "meta/tasks.jsonl", texts)
    assert len(load_demos(tmp_path)) == 3


@pytest.mark.parametrize(
    ("version", "file", "named"),
    [(2, "chunk-000/episode_000001.parquet", 1), (3, "chunk-000/file-001.parquet", 2)],
)
def test_a_missing_file_is_named(tmp_path, version, file, named):
    (write(tmp_path, version) / "data" / file).unlink()
    with pytest.warns(UserWarning, match=rf"is missing 1 episode: {named} \(data.{file[:9]}.{file[10:]}\)"):
        assert len(load_demos(tmp_path)) == 2
    with pytest.raises(ValueError, match=f"is missing episode {named} "):
        load_demos(tmp_path, episodes=[0, named])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_missing_frames_are_named(tmp_path, version):
    with pytest.warns(UserWarning, match="has frames missing: episode 1 has 7 of 9"):
        load_demos(write(tmp_path, version, steps().drop([13, 14])))


def test_the_totals_count_where_no_episodes_are_listed(tmp_path):
    (write(tmp_path, 2, steps().drop(14)) / "meta/episodes.jsonl").unlink()
    with pytest.warns(UserWarning, match="has 21 frames, but its info.json says 22, so some are missing"):
        load_demos(tmp_path)
    shutil.rmtree(tmp_path / "data/chunk-001")
    with pytest.warns(UserWarning, match="is missing 1 episode: 2 "):
        load_demos(tmp_path)


@pytest.mark.parametrize("version", [2, 3])
def test_tables_that_the_metadata_does_not_list_are_left_out(tmp_path, version):
    first = sorted(write(tmp_path, version).glob("data/*/*"))[0]
    shutil.copy(first, first.with_name("a copy.parquet"))
    save(first.with_name("a raw take.parquet"), pd.DataFrame({"t": [0.0, 0.1], "j1": 5}))
    save(first.with_name("deleted.parquet"), steps(episode_index=3)[1:6])
    with pytest.warns(UserWarning, match=r"does not list: .*a copy\.parquet.*a raw take.*deleted.*left out"):
        assert list(map(len, load_demos(tmp_path))) == LENGTHS
    with pytest.warns(UserWarning, match="1 episode that its metadata does not list: 3"):
        assert sorted(firsts(load_demos(tmp_path, episodes=[0, 3]))) == [0, 1]


def test_an_unlisted_episode_in_a_shared_table_is_left_out(tmp_path):
    rows = pd.concat([steps(), steps(episode_index=3)[:4]])
    with pytest.warns(UserWarning, match="does not list: 3; episode 3 was left out"):
        assert list(map(len, load_demos(write(tmp_path, 3, rows)))) == LENGTHS


@pytest.mark.parametrize("moved", [range(6, 15), range(10, 15)])
def test_rows_are_found_in_another_table_than_the_metadata_says(tmp_path, moved):
    write(tmp_path, 3, steps().drop(moved))
    save(tmp_path / "data/chunk-000/file-002.parquet", steps().loc[moved])
    assert sorted(map(len, load_demos(tmp_path))) == sorted(LENGTHS)
    assert load_demos(tmp_path, episodes=1).observations[0][:, 0].tolist() == list(range(6, 15))


@pytest.mark.parametrize(
    ("version", "old", "new"),
    [
        (2, "{episode_chunk", "{chunk_index"),
        (2, "{episode_index", "{file_index"),
        (2, "episode_{episode_index:06d}", "file-{file_index:03d}"),
        (3, "{chunk_index", "{episode_chunk"),
        (3, "file-{file_index:03d}", "episode_{episode_index:06d}"),
    ],
)
def test_path_templates_of_the_other_version(tmp_path, version, old, new):
    info = write(tmp_path, version, videos=True) / "meta/info.json"
    info.write_text(info.read_text().replace(old, new))
    assert shown(load_demos(tmp_path, observations=CAMERA, episodes=2).observations[0]) == list(range(15, 22))


def test_openpi_names_need_no_options(tmp_path):
    table = steps().rename(columns={STATE: "state", "action": "actions"})
    features = {"image": {"dtype": "video"}, "state": {"names": ["state"]}, "actions": {"names": ["actions"]}}
    demos = load_demos(write(tmp_path, 2, table, features=features))
    assert (demos.observations[0][1].tolist(), demos.actions[0][1].tolist()) == ([1, -1], [1.5, 1])


@pytest.mark.parametrize("camera", [{}, {CAMERA: {"dtype": "video"}}])
@pytest.mark.parametrize("state", ["observation.states.joint.position", "joint_position"])
def test_following_the_advice_reads_features_with_other_names(tmp_path, state, camera):
    table = steps(**{"action.grip": 4.0}).rename(columns={STATE: state, "action": "action.arm"})
    features = {name: {} for name in ("timestamp", "index", state, "action.arm", "action.grip")}
    write(tmp_path, 3, table, features=camera | features)
    with pytest.raises(ValueError, match=r"as in actions=action\.arm,action\.grip, or"):
        load_demos(tmp_path)
    with pytest.raises(ValueError, match=f"as in observations={state}$"):
        load_demos(tmp_path, actions="action.arm,action.grip")
    demos = load_demos(tmp_path, actions="action.arm,action.grip", observations=state)
    assert demos.actions[0][1].tolist() == [1.5, 1, 4]


def test_datasets_with_joints_in_another_order_are_joined_by_name(tmp_path):
    table = steps(**{key: [row[::-1] for row in steps()[key]] for key in (STATE, "action")})
    features = {key: {"names": ["grip", "lift"]} for key in (STATE, "action")}
    both = load_demos(write(tmp_path / "a", 2)) + load_demos(
        write(tmp_path / "b", 3, table, features=features)
    )
    assert both.action_names == ("lift", "grip") and both[:3].digest() == both[3:].digest()


def test_a_missing_shard_is_named(tmp_path):
    (write(tmp_path / "b", 1) / "train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(ValueError, match=r"data-00001-of-00002\.arrow is missing"):
        load_demos(tmp_path / "b")


@pytest.mark.parametrize(
    ("column", "change", "warning"),
    [
        ("timestamp", lambda t: t + 0.2 * (t > 0.35), r"frames were dropped, in episode 1 \(2\);"),
        ("frame_index", lambda i: i + (i > 3), r"frames were dropped, in episode 1 \(1\);"),
        ("timestamp", lambda t: t / 0.85, "rate of 10 fps, but its timestamps put episode 1 at 8.5;"),
        ("timestamp", lambda t: t % 0.45, "stall or go back, in episode 1;"),
    ],
)
def test_harmless_faults_of_timing_are_named_and_read(tmp_path, column, change, warning):
    table = steps()
    table.loc[6:14, column] = change(table.loc[6:14, column]).astype(table[column].dtype)
    with pytest.warns(UserWarning, match=warning):
        assert len(load_demos(write(tmp_path, 3, table))) == 3
    assert len(load_demos(tmp_path, episodes=[0, 2])) == 2


def test_an_episode_at_another_rate_is_left_out_unless_named(tmp_path):
    table = steps(timestamp=steps().timestamp * np.repeat([1, 2, 1], LENGTHS))
    with pytest.warns(UserWarning, match="episode 1 at 5; episode 1 was left out"):
        frames = load_demos(write(tmp_path, 3, table, videos=True), observations=CAMERA).observations
    assert [shown(own)[0] for own in frames] == [0, 15]
    with pytest.warns(UserWarning, match="episode 1 at 5; the rows that are there were read"):
        assert firsts(load_demos(tmp_path, episodes="0:3")) == [0, 6, 15]
    with pytest.warns(UserWarning, match="episode 2 at 5; the rows"):  # then it is the metadata that is wrong
        assert len(load_demos(write(tmp_path, 3, steps(timestamp=2 * steps().timestamp)))) == 3


def test_an_episode_that_jumps_over_a_gap_is_left_out(tmp_path):
    save(file := tmp_path / "a.parquet", steps().drop(range(8, 12)))
    with pytest.warns(UserWarning, match=r"dropped, in episode 1 \(4\); episode 1 was left out"):
        assert firsts(load_demos(file)) == [0, 15]
    save(file, steps()[6:15].drop(range(8, 12)))
    with pytest.raises(ValueError, match=r"dropped, in episode 1 \(4\); to read episodes as they are"):
        load_demos(file)


def test_jitter_and_shuffled_rows_are_no_faults(tmp_path):
    table = steps(timestamp=steps().timestamp + np.random.default_rng(0).uniform(-0.01, 0.01, 22))
    assert load_demos(write(tmp_path / "a", 3, table.sample(frac=1, random_state=0))).steps == 22


@pytest.mark.parametrize(
    "file", ["meta/info.json", "meta/episodes.jsonl", "data/chunk-000/episode_000001.parquet"]
)
def test_a_damaged_file_is_named(tmp_path, file):
    damaged = write(tmp_path, 2) / file
    for content, cause in [
        (damaged.read_bytes()[:-9], "is cut off"),
        (b"[1]", "is cut off"),
        (POINTER, "is a Git LFS"),
    ]:
        damaged.write_bytes(content)
        with pytest.raises(ValueError, match=f"{damaged.name} {cause}"):
            load_demos(tmp_path)


def test_a_typo_in_the_metadata_is_located(tmp_path):
    episodes, info = write(tmp_path, 2) / "meta/episodes.jsonl", tmp_path / "meta/info.json"
    episodes.write_text(episodes.read_text().replace("9}", "9,}"))
    with pytest.raises(ValueError, match=r"episodes\.jsonl .*\(line 2: "):
        load_demos(tmp_path)
    info.write_text(info.read_text().replace('"fps": 10', '"fps": "10"'))
    with pytest.raises(ValueError, match="fps must be a number of at least 0, not '10'"):
        load_demos(tmp_path)
