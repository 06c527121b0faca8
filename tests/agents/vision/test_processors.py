"""A Hugging Face model gets what its own processor gives, in Python and in an ONNX file."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from guarded import exported, learned
from gymnasium import spaces

from pidm_agents import Demonstrations, load_agent
from pidm_agents.preprocess.encoders import HubEncoder

hf = pytest.importorskip("transformers")
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
FRAMES = np.random.default_rng(0).integers(256, size=(9, 30, 44, 3), dtype=np.uint8)
PICTURES = torch.tensor(FRAMES).permute(0, 3, 1, 2) / 255


def resnet():
    return hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]))


FAMILIES = {
    "cropped": lambda: (
        hf.CLIPVisionModel(hf.CLIPVisionConfig(image_size=32, patch_size=8, **TINY)),
        hf.CLIPImageProcessor(size={"shortest_edge": 37}, crop_size={"height": 32, "width": 32}),
    ),
    "padded, in BGR": lambda: (
        resnet(),
        hf.MobileViTImageProcessor(size={"shortest_edge": 24}, crop_size={"height": 32, "width": 32}),
    ),
    "not normalised": lambda: (
        resnet(),
        hf.ViTImageProcessor(size={"height": 48, "width": 40}, do_normalize=False, rescale_factor=0.01),
    ),
    "in patches": lambda: (
        hf.Siglip2VisionModel(hf.Siglip2VisionConfig(num_patches=16, **TINY)),
        hf.Siglip2ImageProcessor(max_num_patches=16),
    ),
}


def saved(folder, *parts, side=None):
    for part in parts:
        part.save_pretrained(folder)
    return HubEncoder(str(folder), side, torch.device("cpu"), False)


def pixels_given(encoder, pictures=PICTURES):
    seen = []
    encoder.model.register_forward_pre_hook(lambda *call: seen.append(call[2]), with_kwargs=True)
    encoder(pictures)
    return seen[0]["pixel_values"]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_model_gets_its_processors_pixels(family, tmp_path):
    model, processor = FAMILIES[family]()
    expected = processor(list(FRAMES), return_tensors="pt").pixel_values
    torch.testing.assert_close(pixels_given(saved(tmp_path, model, processor)), expected)


@pytest.mark.parametrize(("family", "size"), [*((name, "auto") for name in FAMILIES), ("cropped", 24)])
def test_the_onnx_file_sees_what_the_agent_sees(family, size, tmp_path):
    if family == "in patches" and hf.__version__.startswith("4."):
        pytest.skip("before transformers 5, SigLIP 2 uses an operator that ONNX lacks")
    saved(tmp_path / "model", *FAMILIES[family]())
    demos = Demonstrations.from_arrays([FRAMES], [np.arange(9.0)[:, None]])
    space = spaces.Box(0, 255, FRAMES.shape[1:], np.uint8)
    agent = learned(demos, seen=space, encoder=tmp_path / "model", encoder_size=size, components=4)
    policy, unseen = exported(agent, tmp_path), np.roll(FRAMES, 1, axis=1)
    assert policy.predict(FRAMES)[0] == pytest.approx(demos[0].actions, abs=1e-4)
    assert policy.novelty(unseen) == pytest.approx(agent.novelty(unseen), rel=1e-2)


def test_a_stored_agent_sees_as_it_learned_to_until_it_learns_anew(tmp_path):
    folder = Path(__file__).parent / "fixtures"  # release 0.2.0 wrote it, and gave these actions
    agent = load_agent(folder / "version2-model.pidm", encoder=folder / "tiny-model")
    agent.save(tmp_path / "again.pidm")
    frames = np.random.default_rng(0).integers(256, size=(9, 16, 20, 3), dtype=np.uint8)
    for policy in (agent, load_agent(tmp_path / "again.pidm")):
        assert policy.predict(255 - frames)[0].ravel() == pytest.approx([8, 3, 6, 5, 6, 6, 2, 1, 0], abs=1e-4)
    old, more = (Demonstrations.from_arrays([seen], [np.arange(9.0)[:, None]]) for seen in (frames, ~frames))
    assert pixels_given(agent.add_demos(more, old=old).pipeline.images.encoder).shape[2:] == (24, 24)


def test_an_encoder_size_shows_the_whole_frame(tmp_path):
    pictures = torch.zeros(2, 3, 30, 44)
    pictures[1, :, :, :2] = 1
    dark, edged = pixels_given(saved(tmp_path, *FAMILIES["cropped"](), side=24), pictures)
    assert dark.shape == (3, 24, 24) and (edged > dark)[:, :, 0].all()


def test_siglip_2_needs_no_saved_processor(tmp_path):
    assert saved(tmp_path, FAMILIES["in patches"]()[0])(PICTURES).shape == (9, 4 * 16)


def test_dinov3_needs_no_torchvision_and_its_registers_are_left_out(tmp_path):
    if not hasattr(hf, "DINOv3ViTModel"):
        pytest.skip("this transformers has no DINOv3")
    settings = {"image_processor_type": "DINOv3ViTImageProcessorFast", "size": {"height": 32, "width": 32}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    encoder = saved(tmp_path, hf.DINOv3ViTModel(hf.DINOv3ViTConfig(num_register_tokens=6, **TINY)))
    tokens = encoder.model(pixel_values=pixels_given(encoder)).last_hidden_state
    assert tokens.shape[1] == 1 + 6 + 4
    torch.testing.assert_close(encoder(PICTURES), tokens[:, 7:].transpose(1, 2).flatten(1))


def test_swin_gets_the_size_that_it_needs_or_names_it(tmp_path):
    model = hf.SwinModel(hf.SwinConfig(embed_dim=6, depths=[1] * 4, num_heads=[1] * 4))
    assert saved(tmp_path / "a", model, hf.ViTImageProcessor())(PICTURES[:1]).shape == (1, 4 * 48)
    with pytest.raises(ValueError, match="encoder_size=224"):
        saved(tmp_path / "b", model)(torch.zeros(1, 3, 70, 70))


@pytest.mark.parametrize("channels", [2, 4, 6])
def test_every_channel_reaches_the_model(channels, tmp_path):
    encoder = saved(tmp_path, *FAMILIES["not normalised"]())
    embeddings = encoder(torch.eye(channels + 1)[:, 1:, None, None].expand(-1, -1, 16, 16))
    assert (embeddings[1:] - embeddings[0]).norm(dim=1).min() > 0
