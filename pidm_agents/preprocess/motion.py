"""The encoder "motion": for a fixed camera, each object's position, and the state of the background.

An *object* is a colour that the demonstrations show moving, or starting in different places. A *scene* is
the background, without the objects. A new one begins when a part of it changes, as a lamp or a door does.
A pixel is read as an alpha blend of the scene and an object, so positions are finer than a pixel.
"""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from pidm_agents.preprocess.encoders import Encoder
from pidm_agents.preprocess.images import Camera, in_batches

OBJECTS, SCENES = 4, 16
FRAMES = 800  # that it is fitted to
COLOURS = 8  # that are tried as objects
NOISE = 0.06  # the least distance between two colours, with channels from 0 to 1, that counts as a change


class MotionCamera(Camera):
    """Its columns are x and y of each object, as shares of the picture, and then a flag for each scene after
    the first, which stays on in later ones. The object that moves most comes first. Unused columns are 0."""

    WIDTH = 2 * OBJECTS + SCENES - 1
    BUFFERS = ("colours", "homes", "scenes", "noise")
    colours: Tensor  # (objects, 3)
    homes: Tensor  # (objects, 2) its position while it is hidden
    scenes: Tensor  # (scenes, 3, side, side)
    noise: Tensor  # (1,) `NOISE`, or more for a grainy camera

    def __init__(self, space: spaces.Box, encoder: Encoder) -> None:
        super().__init__(space, encoder)
        self.probe_embedding = torch.zeros(1)  # no other encoder can be passed in its place

    def fit(self, episodes: list[tuple[np.ndarray, str]], components: int) -> None:
        """Find the objects and the scenes."""
        every = -(-sum(len(recorded) for recorded, _ in episodes) // FRAMES)
        videos = [_as_pictures(self.embed_recorded(frames[::every], what)) for frames, what in episodes]
        pictures, found = torch.cat(videos), []
        background, rest = pictures.median(dim=0).values, pictures  # each object is removed once found
        noise = max(NOISE, 3 * float(_colour_norm(pictures.diff(dim=0, append=pictures[-1:])).median()))
        for colour in changing_colours(pictures, background, noise):
            if (_colour_norm(background - colour[:, None, None]) < 2 * noise).float().mean() > 0.08:
                continue  # a colour of the background
            behind = _background_without(rest, background, colour, noise)
            alpha = _alpha(rest, behind, colour[:, None, None], noise)
            if moving := _moving_share(alpha, [len(video) for video in videos]):
                found.append((moving, colour, _centroids(alpha.sum(dim=0), 0), _surroundings(alpha, 7)))
                background, rest = behind, torch.where(_surroundings(alpha, 3)[:, None], behind, rest)
        if not found:
            raise ValueError(
                "the encoder 'motion' found nothing with a colour of its own that moves before a fixed "
                "background; use 'pixels'"
            )
        _, colours, homes, near = zip(*sorted(found, key=lambda entry: -entry[0])[:OBJECTS], strict=True)
        scenes = distinct_scenes(pictures, ~torch.stack(near).any(dim=0), background, noise)
        self.keep(colours=torch.stack(colours), homes=torch.stack(homes), scenes=scenes)
        self.keep(noise=torch.tensor([noise]), answer=self.probe_embedding)

    def forward(self, embeddings: Tensor) -> Tensor:
        return in_batches(self._columns, _as_pictures(embeddings.to(self.scenes)))

    def _columns(self, pictures: Tensor) -> Tensor:
        colours = self.colours[:, :, None, None]
        unexplained = _blend(pictures[:, None, None], self.scenes[:, None], colours)[1].amin(dim=2)
        scene = unexplained.sum(dim=(2, 3)).argmin(dim=1)
        alpha = _alpha(pictures[:, None], self.scenes[scene][:, None], colours, self.noise)
        unused = 2 * (OBJECTS - len(self.homes))
        places = functional.pad(_centroids(alpha, self.homes).flatten(1), (0, unused))
        flags = scene[:, None] > torch.arange(SCENES - 1, device=scene.device)
        return torch.cat([places, flags.float()], dim=1)


def changing_colours(pictures: Tensor, background: Tensor, noise: float) -> list[Tensor]:
    """The colours that pixels take when they differ from the `background`."""
    changed = _colour_norm(pictures - background) > noise
    if changed.float().mean() > 0.25:
        raise ValueError("the encoder 'motion' needs a fixed camera, and this view changes all over")
    seen, behind = (
        x.movedim(1, -1)[changed][:, :, None, None] for x in (pictures, background.expand_as(pictures))
    )
    colours: list[Tensor] = []
    while len(seen) >= len(pictures) / 20 and len(colours) < COLOURS:
        # Of some candidates, the one that explains most. An object's edge is a blend, which explains less.
        candidates, sample = seen[:: -(-len(seen) // 200), None], slice(None, None, -(-len(seen) // 2000))
        residuals = _blend(seen[sample], behind[sample], candidates)[1]
        colours.append(candidates[residuals.clamp_max(noise).flatten(1).sum(dim=1).argmin(), 0])
        left = _blend(seen, behind, colours[-1])[1].flatten() > noise
        seen, behind = seen[left], behind[left]
    return [colour.flatten() for colour in colours]


def distinct_scenes(pictures: Tensor, clear: Tensor, background: Tensor, noise: float) -> Tensor:
    """The scenes in the order in which they first appear; or only the `background`, if there are too many.

    `clear` marks each picture's pixels that show no object.
    """
    scenes, known = background[None][:0], clear[:0]
    for picture, visible in zip(pictures, clear, strict=True):
        differs = (_colour_norm(picture - scenes) > 2 * noise) & visible & known
        alike = (~differs.flatten(1).any(dim=1)).nonzero()
        if not len(alike):
            if len(scenes) == SCENES:
                return background[None]
            scenes, known = (
                torch.cat([scenes, background[None]]),
                torch.cat([known, torch.zeros_like(visible)[None]]),
            )
        last = int(alike[-1]) if len(alike) else -1
        scenes[last] = torch.where(visible & ~known[last], picture, scenes[last])
        known[last] |= visible
    return scenes


def _as_pictures(embeddings: Tensor) -> Tensor:
    side = round((int(embeddings.shape[1]) / 3) ** 0.5)
    return embeddings.reshape(-1, 3, side, side)


def _colour_norm(change: Tensor) -> Tensor:
    """The (..., side, side) Euclidean norm of (..., 3, side, side) colours."""
    return change.square().sum(dim=-3).sqrt()


def _blend(pictures: Tensor, behind: Tensor, colour: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's alpha as a blend of `colour` over `behind`, and its residual from that blend."""
    change, towards = pictures - behind, colour - behind
    share = (change * towards).sum(dim=-3) / (towards.square().sum(dim=-3) + 1e-6)
    share = share.clamp(0, 1.1)
    return share, _colour_norm(change - share.unsqueeze(-3) * towards)


def _alpha(pictures: Tensor, behind: Tensor, colour: Tensor, noise: Tensor | float) -> Tensor:
    """The alpha of `colour` in the pixels that have changed and fit such a blend; 0 in faint ones."""
    (share, residual), change = _blend(pictures, behind, colour), _colour_norm(pictures - behind)
    share = share * ((change > noise) & (residual < noise + 0.15 * change))
    return share * (share > 0.12 * share.amax(dim=(-2, -1), keepdim=True))


def _background_without(pictures: Tensor, background: Tensor, colour: Tensor, noise: float) -> Tensor:
    """`background`, without the `colour` where that has stood most of the time."""
    colour = colour[:, None, None]
    furthest = pictures.gather(0, _colour_norm(pictures - colour).argmax(dim=0).expand(1, 3, -1, -1))[0]
    return torch.where(_alpha(background, furthest, colour, noise) > 0, furthest, background)


def _centroids(alpha: Tensor, homes: Tensor | int) -> Tensor:
    """(..., 2): the centroid of each (..., side, side) alpha map, or `homes` where it is empty."""
    line = (torch.arange(int(alpha.shape[-1])).to(alpha) + 0.5) / int(alpha.shape[-1])
    moments = torch.stack([alpha.sum(dim=-2) @ line, alpha.sum(dim=-1) @ line], dim=-1)
    return (moments + 1e-4 * homes) / (alpha.sum(dim=(-2, -1))[..., None] + 1e-4)


def _moving_share(alpha: Tensor, lengths: list[int]) -> float:
    """The share of steps in which a colour moves, or 0 if it is not an object's."""
    area = alpha.sum(dim=(1, 2))
    if area.median() == 0:
        return 0
    size, places = area.median().sqrt().clamp_min(1), _centroids(alpha, 0) * alpha.shape[2]
    squares = (torch.arange(alpha.shape[2]) + 0.5 - places[:, :, None]).square()
    spread = (alpha.sum(dim=1) * squares[:, 0] + alpha.sum(dim=2) * squares[:, 1]).sum(dim=1) / area
    visible = (area > 0.6 * area.median()) & (spread < 2 * size**2)  # whole, and in one piece
    if visible.float().mean() < 0.4:
        return 0
    steps, longest, starts = [], 0.0, []
    for path, shown in zip(places.split(lengths), visible.split(lengths), strict=True):
        starts.append(path[:1][shown[:1]])
        steps.append((path := path[shown]).diff(dim=0).norm(dim=1))
        for stretch in path.tensor_split((steps[-1] > size).nonzero().flatten() + 1) if len(path) else ():
            longest = max(longest, float((stretch.amax(dim=0) - stretch.amin(dim=0)).max()))
    share, first = float((torch.cat(steps) > 0.05).float().mean()), torch.cat(starts)
    scattered = len(first) > 1 and torch.pdist(first).max() > size
    return share + 1e-6 if share > 0.5 or longest > 2 * size or scattered else 0


def _surroundings(alpha: Tensor, width: int) -> Tensor:
    """(N, side, side): the pixels near an object, or near where it was last seen whole."""
    near, area = functional.max_pool2d((alpha > 0).float(), width, 1, width // 2) > 0, alpha.sum(dim=(1, 2))
    last = (torch.arange(len(area)) * (area >= 0.8 * area.median())).cummax(dim=0).values
    return near | near[last]
