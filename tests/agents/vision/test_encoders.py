import json
import os
import shutil
import sys

import numpy as np
import pytest
import torch
from torch import nn

from pidm_agents import NearestNeighbor, load_agent, load_onnx
from pidm_agents.cli.main import main

REMOTE = """
import pathlib, torch, transformers
pathlib.Path({marker!r}).touch()

class Config(transformers.PretrainedConfig):
    model_type = "made_up"

class Model(transformers.PreTrainedModel):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.gain = torch.nn.Parameter(torch.ones(1))
        self.post_init()

    def forward_feature(self, frames):
        assert frames.dtype == torch.uint8 and frames.shape[3] == 3
        return self.gain * frames.flatten(1, 2)
"""
TINY_VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


class Counting(nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.layers, self.seen = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4)), 0

    def forward(self, pictures):
        self.seen += len(pictures)
        return self.layers(pictures)


def copies_actions(agent, demos):
    episode = demos[0]
    return np.allclose(agent.predict(episode.observations[:20])[0], episode.actions[:20], atol=1e-5)


def test_embeddings_are_computed_once_for_each_encoder_and_content(pan_demos, embeddings):
    def frames_encoded(demos, seed=0):
        encoder = Counting(seed)
        NearestNeighbor("Pan-v0", demos, encoder=encoder)
        return encoder.seen - 1  # one picture tells encoders apart

    assert frames_encoded(pan_demos[:1]) == 151
    assert os.name == "nt" or embeddings.stat().st_mode & 0o077 == 0
    assert frames_encoded(pan_demos) == 151 and frames_encoded(pan_demos) == 0
    for file in embeddings.iterdir():
        file.write_bytes(file.read_bytes()[:200])
    assert frames_encoded(pan_demos) == 302 and frames_encoded(pan_demos, seed=1) == 302


def test_an_own_encoder_stays_frozen_and_is_given_again_on_loading(pan_demos, tmp_path):
    encoder, path = Counting(), tmp_path / "agent.pidm"
    NearestNeighbor("Pan-v0", pan_demos[:1], encoder=encoder).learn().save(path)
    assert encoder.training and encoder.layers[1].num_batches_tracked == 0
    assert copies_actions(load_agent(path, encoder=Counting()), pan_demos)
    with pytest.raises(ValueError, match="your own encoder, Counting"):
        load_agent(path)
    with pytest.raises(ValueError, match="does not give the embeddings"):
        load_agent(path, encoder=Counting(seed=1))


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (nn.Linear(5, 2), "your encoder failed on pictures of shape"),
        (lambda pictures: pictures.sum(), "one row a picture"),
        (lambda pictures: pictures / 0, "NaN or infinity"),
        ("own", "pass the module"),
    ],
)
def test_a_faulty_encoder_is_named(pan_demos, encoder, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbor("Pan-v0", pan_demos, encoder=encoder)


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture(params=["ResNet", "ViT", "ViTMAE"])
def checkpoint(request, transformers, pan_demos, tmp_path):
    """Of an agent whose encoder is a tiny model in the folder ``model`` beside it."""
    sizes = {
        "ResNet": {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
    }.get(family := request.param, TINY_VIT)
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**sizes))
    model.save_pretrained(tmp_path / "model")
    path = tmp_path / "agent.pidm"
    NearestNeighbor("Pan-v0", pan_demos[:1], encoder=tmp_path / "model").learn().save(path)
    return path


def test_a_model_is_exported_with_the_agent(checkpoint, pan_demos, tmp_path):
    pytest.importorskip("onnxruntime")
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert main(["export", str(checkpoint), "--encoder", str(moved)]) == 0
    shutil.rmtree(moved)
    assert copies_actions(load_onnx(tmp_path / "agent.onnx"), pan_demos)


def test_a_checkpoint_names_its_model_and_finds_it_after_a_move(checkpoint, pan_demos, tmp_path):
    assert copies_actions(load_agent(checkpoint), pan_demos)
    (tmp_path / "model").rename(tmp_path / "moved")
    with pytest.raises(ValueError, match="cannot load the encoder"):
        load_agent(checkpoint)
    assert copies_actions(load_agent(checkpoint, encoder=tmp_path / "moved"), pan_demos)


@pytest.mark.parametrize(
    ("kind", "config"), [("ViTForImageClassification", "ViT"), ("ViTMAEModel", "ViTMAE")]
)
def test_a_model_gives_the_same_embeddings_at_each_load(
    transformers, pan_demos, tmp_path, embeddings, kind, config
):
    model = getattr(transformers, kind)(getattr(transformers, f"{config}Config")(**TINY_VIT))
    model.save_pretrained(tmp_path / "model")  # the classifier has no pooler, and the other masks patches
    generator = torch.get_rng_state()
    agents = [NearestNeighbor("Pan-v0", pan_demos[:1], encoder=tmp_path / "model") for _ in range(2)]
    assert len(list(embeddings.iterdir())) == 1 and torch.equal(generator, torch.get_rng_state())
    pictures = torch.zeros(2, 3, 32, 32)
    pictures[1, :, :16, 16:] = 1
    first, second = (agent.pipeline.images.encoder(pictures) for agent in agents)
    assert torch.equal(first, second)
    assert (first[1] - first[0]).reshape(8, 4).norm(dim=0).argmax() == 1  # the top right cell


def test_a_model_that_lacks_weights_is_refused(transformers, pan_demos, tmp_path):
    transformers.ViTModel(config := transformers.ViTConfig(**TINY_VIT)).save_pretrained(tmp_path)
    config.num_hidden_layers = 2
    config.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"no weights for .*layer"):
        NearestNeighbor("Pan-v0", pan_demos[:1], encoder=tmp_path)


def test_a_random_model_is_refused(transformers, pan_demos, tmp_path, monkeypatch):
    transformers.ViTModel(transformers.ViTConfig(**TINY_VIT)).save_pretrained(tmp_path)
    monkeypatch.setattr(nn.Dropout, "forward", lambda _, values: values + torch.rand_like(values))
    with pytest.raises(ValueError, match="other numbers each"):
        NearestNeighbor("Pan-v0", pan_demos[:1], encoder=tmp_path)


def test_theia_names_the_extra_that_it_lacks(transformers, pan_demos, monkeypatch):
    monkeypatch.setitem(sys.modules, "einops", None)
    with pytest.raises(ImportError, match=r"einops.*\[vision\]"):
        NearestNeighbor("Pan-v0", pan_demos, encoder="theia", trust_remote_code=True)


def test_pickled_weights_are_never_read(transformers, pan_demos, tmp_path):
    transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]).save_pretrained(tmp_path)
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="safetensors"):
        NearestNeighbor("Pan-v0", pan_demos, encoder=tmp_path)


def test_a_models_own_code_runs_only_when_allowed(transformers, pan_demos, tmp_path, monkeypatch):
    from safetensors.torch import save_file

    folder, marker, path = tmp_path / "model", tmp_path / "it ran", tmp_path / "agent.pidm"
    folder.mkdir()
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (folder / "remote.py").write_text(REMOTE.format(marker=str(marker)))
    classes = {"AutoConfig": "remote.Config", "AutoModel": "remote.Model"}
    (folder / "config.json").write_text(json.dumps({"model_type": "made_up", "auto_map": classes}))
    save_file({"gain": torch.ones(1)}, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        NearestNeighbor("Pan-v0", pan_demos, encoder=folder)
    assert not marker.exists()
    NearestNeighbor("Pan-v0", pan_demos[:1], encoder=folder, trust_remote_code=True).learn().save(path)
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        load_agent(path)
    assert marker.exists() and copies_actions(load_agent(path, trust_remote_code=True), pan_demos)
