"""A report's blocks as HTML and as Markdown. Any text in them is shown as it is, never as markup."""

import base64
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files

import jinja2

from pidm_agents.reports.blocks import Block, Film, Heading, Picture, Table, Text


def render_images(content: Iterable[Block]) -> dict[str, bytes]:
    """The PNG of each picture and the GIF of each film, by file name."""
    images = {}
    for block in content:
        if isinstance(block, Picture):
            block.figure.savefig(png := io.BytesIO(), format="png", dpi=100, metadata={"Software": None})
            images[f"{block.name}.png"] = png.getvalue()
        elif isinstance(block, Film):
            images[f"{block.name}.gif"] = block.gif
    return images


def html_page(title: str, content: Sequence[Block], images: Mapping[str, bytes]) -> str:
    """A self-contained page. `images` are those of `render_images`."""
    template = jinja2.Template(files(__package__).joinpath("report.html").read_text("utf-8"), autoescape=True)
    return template.render(
        title=title,
        blocks=[(type(block).__name__, block) for block in content],
        images={name: base64.b64encode(image).decode() for name, image in images.items()},
    )


def markdown_page(title: str, content: Iterable[Block]) -> str:
    """A page that links to its images in the folder ``figures``."""
    return "\n\n".join([f"# {_escape(title)}", *map(_markdown, content)]) + "\n"


def _markdown(block: Block) -> str:
    match block:
        case Heading():
            return f"## {_escape(block.text)}"
        case Text():
            return f"**{_escape(block.text)}**" if block.warning else _paragraph(block.text)
        case Picture() | Film():
            suffix = "gif" if isinstance(block, Film) else "png"
            return f"![{block.name}](figures/{block.name}.{suffix})\n\n{_paragraph(block.caption)}"
        case Table():
            rows = [block.header, ["---"] * len(block.header), *block.rows]
            return "\n".join(f"| {' | '.join(map(_escape, row))} |" for row in rows)


def _escape(text: str) -> str:
    return re.sub(r"[\\`*\[\]{}<>|$#&~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def _paragraph(text: str) -> str:
    """Escaped text whose first characters open no list, rule or admonition."""
    return re.sub(r"^(\d+(?=[.)] )|(?=[-+!]))", r"\g<0>\\", _escape(text))
