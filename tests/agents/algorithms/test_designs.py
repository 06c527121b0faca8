import pytest
import released

from pidm_agents import PIDM, export_onnx, load_agent
from pidm_agents.algorithms.pidm import DESIGNS
from pidm_agents.algorithms.pidm.designs import STANDALONE_DESIGNS


def untrained(task="force", **settings):
    return PIDM(released.make_env(task), released.demonstrations(task), **settings)


@pytest.mark.parametrize(
    "design", [name for name in DESIGNS if name not in STANDALONE_DESIGNS]
)  # those have their own tests
def test_every_design_learns_loads_and_exports(design, tmp_path):
    case = "pidm-shift" if design == "view-shift" else "pidm-force"
    agent = untrained(released.CASES[case][1], design=design)
    assert ({"design": design} | DESIGNS[design]).items() <= vars(agent.settings).items()
    assert "auto" not in [value for key, value in vars(agent.settings).items() if key != "encoder_size"]
    agent.learn(5).save(tmp_path / "a.pidm")
    loaded = load_agent(tmp_path / "a.pidm")
    assert loaded.settings == agent.settings
    assert released.actions(loaded, case) == released.actions(agent, case)
    pytest.importorskip("onnxruntime")
    assert export_onnx(loaded, tmp_path / "a.onnx").largest_difference < 1e-3


@pytest.mark.parametrize(
    ("task", "design"), [("maze", "displacement"), ("car", "kernel"), ("force", "kernel")]
)
def test_the_chosen_design_is_shown_and_naming_it_changes_nothing(task, design):
    chosen = untrained(task).settings
    assert chosen.design == design and untrained(task, design=design).settings == chosen


def test_a_setting_overrides_its_design_and_leaves_the_rest():
    usual, changed = (
        vars(untrained(design="tracking", **more).settings) for more in ({}, {"predictor": "time"})
    )
    assert changed == usual | {"predictor": "time"} != usual


def test_a_design_takes_the_place_of_a_presets_and_keeps_its_network():
    own, other = (untrained(preset="paper", **more).settings for more in ({}, {"design": "tracking"}))
    assert (own.design, own.idm_input, own.limit_future) == ("paper", "state+future", False)
    assert (other.design, other.idm_input, other.limit_future) == ("tracking", "state+displacement", True)
    assert (
        (other.encoder_layers, other.updates)
        == (own.encoder_layers, own.updates)
        == ((512, 1024, 256), 100_000)
    )


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ("trackng", "did you mean 'tracking'"),
        (3, "design must be text"),
        ("view-shift", "needs image observations"),
    ],
)
def test_a_wrong_design_is_named(design, message):
    with pytest.raises(ValueError, match=message):
        untrained(design=design)
