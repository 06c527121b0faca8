"""Only the user's word makes pidm import from the current folder."""

import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import pytest
import toys

from pidm_agents import load_agent
from pidm_agents.base.local_modules import named_in
from pidm_agents.cli.main import main
from pidm_agents.data.tasks import Task, learned_env, make_env

REGISTERS = "import gymnasium\ngymnasium.register('Arm-v0', 'my_arm:Arm', max_episode_steps=3)\n"
AGENT = """
import multiprocessing, toys
class Mine(toys.Drifter):
    def learn(self):
        import my_lazy, tries_extras
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(my_lazy.double, [2]) == 4
"""
TRIES_EXTRAS = "try:\n    import an_extra\nexcept ImportError:\n    pass\n"
MARKS = "open(__name__ + '.ran', 'w').close()\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with a user's environment. `site` beside it is on the import path."""
    for name in ("here", "site"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site"), *filter(None, sys.path)])
    Path("my_robot.py").write_text(REGISTERS)
    Path("my_arm.py").write_text("from toys import Cursor as Arm\n")
    yield tmp_path / "here"
    forget()


def forget():
    gym.registry.pop("Arm-v0", None)
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]
    sys.path_importer_cache.clear()


def test_a_run_imports_the_named_modules_and_theirs_and_no_other(folder, cursor_demos):
    for name in ("an_extra", "typer", "torch", "loky", "dill", "optree", "tensorboard"):
        Path(f"{name}.py").write_text(MARKS)
    Path("toys.py").write_text(MARKS + "import an_extra")  # shadowed, so its imports do not count
    Path("my_agent.py").write_text(AGENT)
    Path("my_lazy.py").write_text("def double(x):\n    return 2 * x\n")
    (folder.parent / "site" / "tries_extras.py").write_text(TRIES_EXTRAS)
    cursor_demos.save("cursor.npz")
    Path("suite.toml").write_text(
        'data = "cursor.npz"\nenvs = ["my_robot:Arm-v0"]\nagents = ["my_agent:Mine"]'
    )
    path = [folder.parent / "site", Path(toys.__file__).parent, os.environ.get("PYTHONPATH")]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, path)))}
    command = [sys.executable, "-m", "pidm_agents", "bench", "suite.toml", "--out", "out", "--workers", "1"]
    command += ["--demos", "1", "--seeds", "1"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert not list(folder.glob("*.ran"))


@pytest.mark.parametrize(
    "source",
    [
        "from my_parts.arm import Arm",
        "def later():\n    import my_parts",
        "import importlib\ndef later(name):\n    importlib.import_module(f'my_parts.{name}')",
        "ENTRY = 'my_parts.arm:Arm'",
        "def later(name):\n    return f'my_parts:{name}-v0'",
    ],
)
def test_a_named_module_makes_what_it_imports_importable(folder, source):
    Path("my_agent.py").write_text(source)
    Path("my_parts.py").write_text("import my_arm")
    with named_in(["--agents", "my_agent:Mine"], folder).importable():
        assert find_spec("my_parts") and find_spec("my_arm") and not find_spec("my_robot")
    assert not find_spec("my_agent")


def test_a_checkpoint_cannot_name_a_module_of_the_current_folder(folder, cursor_demos, capsys):
    replace(cursor_demos, env_id=None).save("demos.npz")
    assert main(["train", "nearest", "--env", "my_robot:Arm-v0", "--demos", "demos.npz"]) == 0
    task = load_agent("agent.pidm").task
    forget()
    assert main(["eval", "--episodes", "1"]) == 1 and "my_robot" not in sys.modules
    for path in ([], [str(folder)], [""]):
        sys.path += path
        for stored in (task, replace(task, env_id="my_robot:Arm-v0", module=None)):
            with pytest.raises(ValueError, match=r"run: pidm eval 'my agent' --env my_robot:Arm-v0$"):
                learned_env(stored, ["pidm", "eval", "my agent"])
    assert "my_robot" not in sys.modules
    del sys.path[-2:]
    assert main(["eval", "--episodes", "1", "--env", "my_robot:Arm-v0"]) == 0


@pytest.mark.parametrize(
    ("files", "module", "imported"),
    [
        ({"my_tasks.py": REGISTERS}, "my_tasks", True),
        ({"my_tasks/__init__.py": "", "my_tasks/arms.py": REGISTERS}, "my_tasks.arms", True),
        ({"my_tasks/__init__.py": REGISTERS, "my_tasks/tidy.py": MARKS}, "my_tasks.tidy", True),
        ({"my_tasks.py": f"exec({REGISTERS[::-1]!r}[::-1])", "needs": "gymnasium>=0.29"}, "my_tasks", True),
        ({"my_tasks.py": MARKS, "needs": "numpy"}, "my_tasks", False),
        ({"my_tasks.py": MARKS}, "my_tasks", False),
        ({}, "this", False),
        ({}, "../my_robot", False),
    ],
)
def test_a_checkpoint_finds_an_installed_module_that_registers_environments(folder, files, module, imported):
    site = folder.parent / "site"
    if "needs" in files:
        files = files | {"my_tasks-1.dist-info/top_level.txt": "my_tasks"}
        files["my_tasks-1.dist-info/METADATA"] = f"Name: my_tasks\nRequires-Dist: {files.pop('needs')}\n"
    for name, text in files.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text(text)
    Path("my_arm.py").rename(site / "my_arm.py")
    task = Task.from_json(replace(Task.of(toys.Cursor()), env_id="Arm-v0", module=module).to_json())
    if imported:
        assert make_env(learned_env(task, ["pidm", "eval"])).spec.max_episode_steps == 3
    else:
        with pytest.raises(ValueError, match="only if you name it"):
            learned_env(task, ["pidm", "eval"])
    assert not list(folder.glob("*.ran"))


@pytest.mark.parametrize("given", ["ppo.zip", "ppo"])
def test_a_stable_baselines3_model_is_refused_by_name(folder, capsys, given):
    from stable_baselines3 import PPO

    PPO("MlpPolicy", gym.make("CartPole-v1"), device="cpu").save("ppo.zip")
    for command in ("collect", "eval"):
        assert main([command, "--env", "CartPole-v1", "--expert", given]) == 1
        error = capsys.readouterr().err
        assert "ppo.zip is a Stable-Baselines3 model" in error and "PPO.load('ppo.zip')" in error
