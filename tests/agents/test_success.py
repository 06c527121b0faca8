"""Success as a measure, and as a filter on demonstrations."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import to_origin

from pidm_agents import collect, evaluate, load_demos
from pidm_agents.cli.main import main


class Lottery(gym.Env):
    """A lucky episode earns 1, and succeeds at one of its steps only. A reset's claim of success is false."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, key="success", chance=0.5, sparse=False):
        self.key, self.chance, self.sparse = key, chance, sparse
        self.experts = {"expert": Idler}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(2, 6))
        self.wins_at = int(self.np_random.integers(2)) if self.np_random.random() < self.chance else -1
        return np.zeros(1, np.float32), {self.key: True}

    def step(self, action):
        self.left -= 1
        won = self.left == self.wins_at
        info = {self.key: won} if won or not self.sparse else {}
        return np.full(1, self.left / 6, np.float32), float(won), self.left == 0, False, info


class Idler:
    def reset(self, rng):
        pass

    def act(self, observation, info, deterministic=False):
        return np.zeros(1, np.float32)


class Still:
    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return np.zeros_like(observation), None


gym.register("Lottery-v0", entry_point=Lottery)


@pytest.mark.parametrize("options", [{}, {"key": "is_success"}, {"sparse": True}])
def test_success_at_any_step_counts_in_every_way_of_playing(options):
    make = partial(Lottery, **options)
    envs = [make(), make, gym.vector.SyncVectorEnv([make] * 3), DummyVecEnv([make] * 3)]
    if hasattr(gym.vector, "AutoresetMode"):
        envs.append(gym.vector.SyncVectorEnv([make] * 3, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP))
    for env in envs:
        result = evaluate(Still(), env, 20, measure="success")
        assert result.scores.tolist() == result.returns.tolist() == result.successes.tolist()
        assert 0 < result.success_rate == result.mean < 1


def test_the_default_measure_stays_and_the_rate_is_added():
    result = evaluate(Still(), Lottery(), 10, measure="last_reward")
    assert result.mean < result.success_rate == result.to_json()["success_rate"]
    assert str(result).endswith(f"10 episodes), success rate {result.success_rate:.3f}")
    plain = evaluate(to_origin, "Cursor-v0", 2)
    assert plain.success_rate is None and "success" not in str(plain) + str(plain.to_json())


def test_an_environment_that_reports_no_success():
    with pytest.raises(ValueError, match=r"measure 'success' needs .*is_success.*reported neither"):
        evaluate(to_origin, "Cursor-v0", 2, measure="success")
    with pytest.raises(ValueError, match=r"only successes needs .*reported neither"):
        collect(Lottery(key="other"), successes_only=True)


def test_collect_keeps_the_first_successes():
    lucky = [episode for episode in collect(Lottery(), episodes=20) if episode.rewards.sum()]
    kept = collect(Lottery(), episodes=6, successes_only=True)
    assert [e.rewards.tolist() for e in kept] == [e.rewards.tolist() for e in lucky[:6]]
    with pytest.raises(ValueError, match="failed 50 episodes in a row"):
        collect(Lottery(chance=0), successes_only=True)
    with pytest.raises(ValueError, match="1 or more, not -1"):
        collect(Lottery(), episodes=-1, successes_only=True)


def test_the_commands(tmp_path, monkeypatch, capsys):
    def pidm(line):
        assert main([*line.split(), "--env", "Lottery-v0"]) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    pidm("collect --episodes 5 --successes-only")
    assert [episode.rewards.sum() for episode in load_demos("demos.npz")] == [1] * 5
    result = json.loads(pidm("eval --expert expert --measure success --json"))
    assert 0 < result["mean"] == result["success_rate"] < 1
    assert "success rate" in pidm("compare --demos demos.npz --agents nearest").splitlines()[0]
    again = "compare --demos demos.npz --agents nearest --out agent.pidm"
    compared = json.loads(pidm(f"{again} --measure success --json"))
    assert compared["agents"]["nearest"]["mean"] == result["mean"]
