"""The encoder "motion": for a fixed camera, where each thing is, and which state the rest of the scene is in.

A *thing* is a colour that the demonstrations show travelling, or starting in different places. A *scene* is
a picture without the things. A new one begins when some part of it changes, as a lamp or a door does.
A pixel is read as a blend of the scene and a thing, so a place is found more finely than a pixel.
"""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from pidm_agents.preprocess.encoders import Encoder
from pidm_agents.preprocess.images import Camera, in_batches

THINGS, SCENES = 4, 16
FRAMES = 800  # that it is fitted to
COLOURS = 8  # that are tried as things
NOISE = 0.06  # the least distance between two colours, with channels from 0 to 1, that counts as a change


class MotionCamera(Camera):
    """Its columns are x and y of each thing, as shares of the picture, and then a flag for each scene after
    the first, which stays on in later ones. The busiest thing comes first. Unused columns are 0."""

    WIDTH = 2 * THINGS + SCENES - 1
    BUFFERS = ("colours", "homes", "scenes", "noise")
    colours: Tensor  # (things, 3)
    homes: Tensor  # (things, 2) its place while it is hidden
    scenes: Tensor  # (scenes, 3, side, side)
    noise: Tensor  # (1,) `NOISE`, or more for a grainy camera

    def __init__(self, space: spaces.Box, encoder: Encoder) -> None:
        super().__init__(space, encoder)
        self.answer_now = torch.zeros(1)  # no other encoder can be passed in its place

    def fit(self, episodes: list[tuple[np.ndarray, str]], components: int) -> None:
        """Find the things and the scenes."""
        every = -(-sum(len(recorded) for recorded, _ in episodes) // FRAMES)
        films = [_shaped(self.embed_recorded(frames[::every], what)) for frames, what in episodes]
        pictures, found = torch.cat(films), []
        usual, rest = pictures.median(dim=0).values, pictures  # both lose each thing as it is found
        noise = max(NOISE, 3 * float(_length(pictures.diff(dim=0, append=pictures[-1:])).median()))
        for colour in changing_colours(pictures, usual, noise):
            if (_length(usual - colour[:, None, None]) < 2 * noise).float().mean() > 0.08:
                continue  # the background's own
            behind = _uncovered(rest, usual, colour, noise)
            cover = _cover(rest, behind, colour[:, None, None], noise)
            if busy := _busyness(cover, [len(film) for film in films]):
                found.append((busy, colour, _centres(cover.sum(dim=0), 0), _near(cover, 7)))
                usual, rest = behind, torch.where(_near(cover, 3)[:, None], behind, rest)
        if not found:
            raise ValueError(
                "the encoder 'motion' found nothing with a colour of its own that moves before a fixed "
                "background; use 'pixels'"
            )
        _, colours, homes, near = zip(*sorted(found, key=lambda thing: -thing[0])[:THINGS], strict=True)
        scenes = distinct_scenes(pictures, ~torch.stack(near).any(dim=0), usual, noise)
        self.keep(colours=torch.stack(colours), homes=torch.stack(homes), scenes=scenes)
        self.keep(noise=torch.tensor([noise]), answer=self.answer_now)

    def forward(self, embeddings: Tensor) -> Tensor:
        return in_batches(self._columns, _shaped(embeddings.to(self.scenes)))

    def _columns(self, pictures: Tensor) -> Tensor:
        colours = self.colours[:, :, None, None]
        unexplained = _blend(pictures[:, None, None], self.scenes[:, None], colours)[1].amin(dim=2)
        scene = unexplained.sum(dim=(2, 3)).argmin(dim=1)
        cover = _cover(pictures[:, None], self.scenes[scene][:, None], colours, self.noise)
        places = functional.pad(_centres(cover, self.homes).flatten(1), (0, 2 * (THINGS - len(self.homes))))
        flags = scene[:, None] > torch.arange(SCENES - 1, device=scene.device)
        return torch.cat([places, flags.float()], dim=1)


def changing_colours(pictures: Tensor, usual: Tensor, noise: float) -> list[Tensor]:
    """The colours that pixels take when they differ from their `usual` one."""
    changed = _length(pictures - usual) > noise
    if changed.float().mean() > 0.25:
        raise ValueError("the encoder 'motion' needs a fixed camera, and this view changes all over")
    seen, behind = (
        x.movedim(1, -1)[changed][:, :, None, None] for x in (pictures, usual.expand_as(pictures))
    )
    colours: list[Tensor] = []
    while len(seen) >= len(pictures) / 20 and len(colours) < COLOURS:
        # Of some candidates, the one that explains most. A thing's edge is a blend, which explains less.
        tried, sample = seen[:: -(-len(seen) // 200), None], slice(None, None, -(-len(seen) // 2000))
        misses = _blend(seen[sample], behind[sample], tried)[1]
        colours.append(tried[misses.clamp_max(noise).flatten(1).sum(dim=1).argmin(), 0])
        left = _blend(seen, behind, colours[-1])[1].flatten() > noise
        seen, behind = seen[left], behind[left]
    return [colour.flatten() for colour in colours]


def distinct_scenes(pictures: Tensor, clear: Tensor, usual: Tensor, noise: float) -> Tensor:
    """The scenes in the order in which they first appear; or only the `usual` one, if there are too many.

    `clear` marks each picture's pixels that show no thing.
    """
    scenes, known = usual[None][:0], clear[:0]
    for picture, visible in zip(pictures, clear, strict=True):
        alike = (~((_length(picture - scenes) > 2 * noise) & visible & known).flatten(1).any(dim=1)).nonzero()
        if not len(alike):
            if len(scenes) == SCENES:
                return usual[None]
            scenes, known = (
                torch.cat([scenes, usual[None]]),
                torch.cat([known, torch.zeros_like(visible)[None]]),
            )
        last = int(alike[-1]) if len(alike) else -1
        scenes[last] = torch.where(visible & ~known[last], picture, scenes[last])
        known[last] |= visible
    return scenes


def _shaped(embeddings: Tensor) -> Tensor:
    side = round((int(embeddings.shape[1]) / 3) ** 0.5)
    return embeddings.reshape(-1, 3, side, side)


def _length(change: Tensor) -> Tensor:
    """Of (..., 3, side, side) colours."""
    return change.square().sum(dim=-3).sqrt()


def _blend(pictures: Tensor, behind: Tensor, colour: Tensor) -> tuple[Tensor, Tensor]:
    """How much of each pixel `colour` covers, and how far the pixel then still is from that blend."""
    change, towards = pictures - behind, colour - behind
    share = (change * towards).sum(dim=-3) / (towards.square().sum(dim=-3) + 1e-6)
    share = share.clamp(0, 1.1)
    return share, _length(change - share.unsqueeze(-3) * towards)


def _cover(pictures: Tensor, behind: Tensor, colour: Tensor, noise: Tensor | float) -> Tensor:
    """That share, in the pixels that have changed and are such a blend, but for faint ones."""
    (share, miss), change = _blend(pictures, behind, colour), _length(pictures - behind)
    share = share * ((change > noise) & (miss < noise + 0.15 * change))
    return share * (share > 0.12 * share.amax(dim=(-2, -1), keepdim=True))


def _uncovered(pictures: Tensor, usual: Tensor, colour: Tensor, noise: float) -> Tensor:
    """`usual`, without the `colour` where that has stood most of the time."""
    colour = colour[:, None, None]
    furthest = pictures.gather(0, _length(pictures - colour).argmax(dim=0).expand(1, 3, -1, -1))[0]
    return torch.where(_cover(usual, furthest, colour, noise) > 0, furthest, usual)


def _centres(cover: Tensor, homes: Tensor | int) -> Tensor:
    """(..., 2): the mean place of each (..., side, side) cover."""
    line = (torch.arange(int(cover.shape[-1])).to(cover) + 0.5) / int(cover.shape[-1])
    moments = torch.stack([cover.sum(dim=-2) @ line, cover.sum(dim=-1) @ line], dim=-1)
    return (moments + 1e-4 * homes) / (cover.sum(dim=(-2, -1))[..., None] + 1e-4)


def _busyness(cover: Tensor, lengths: list[int]) -> float:
    """The share of steps in which a colour moves, or 0 if it is no thing."""
    area = cover.sum(dim=(1, 2))
    if area.median() == 0:
        return 0
    size, places = area.median().sqrt().clamp_min(1), _centres(cover, 0) * cover.shape[2]
    squares = (torch.arange(cover.shape[2]) + 0.5 - places[:, :, None]).square()
    spread = (cover.sum(dim=1) * squares[:, 0] + cover.sum(dim=2) * squares[:, 1]).sum(dim=1) / area
    visible = (area > 0.6 * area.median()) & (spread < 2 * size**2)  # whole, and in one piece
    if visible.float().mean() < 0.4:
        return 0
    steps, longest, starts = [], 0.0, []
    for path, shown in zip(places.split(lengths), visible.split(lengths), strict=True):
        starts.append(path[:1][shown[:1]])
        steps.append((path := path[shown]).diff(dim=0).norm(dim=1))
        for glide in path.tensor_split((steps[-1] > size).nonzero().flatten() + 1) if len(path) else ():
            longest = max(longest, float((glide.amax(dim=0) - glide.amin(dim=0)).max()))
    share, first = float((torch.cat(steps) > 0.05).float().mean()), torch.cat(starts)
    scattered = len(first) > 1 and torch.pdist(first).max() > size
    return share + 1e-6 if share > 0.5 or longest > 2 * size or scattered else 0


def _near(cover: Tensor, width: int) -> Tensor:
    """(N, side, side): the pixels near a thing, or near where it was last seen whole."""
    near, area = functional.max_pool2d((cover > 0).float(), width, 1, width // 2) > 0, cover.sum(dim=(1, 2))
    last = (torch.arange(len(area)) * (area >= 0.8 * area.median())).cummax(dim=0).values
    return near | near[last]
