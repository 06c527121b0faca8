"""MkDocs hooks. The site has the repository's own layout, so that one link works in both.

It holds the README, the pages in docs/, whatever they link to, and a leaderboard of the committed results.
A linked source file becomes a page, and a line ``<!-- generated: NAME ARGUMENT -->`` becomes what the
function NAME below returns.
"""

import posixpath
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File, Files, InclusionLevel
from typer.main import get_command

from pidm_agents.cli.main import app
from pidm_agents.reports.page import leaderboard_page

ROOT = Path(__file__).parents[1]
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+")
NATIVE_SUFFIXES = (".md", ".png", ".gif", ".css")
# Options of mkdocstrings. An agent's other members are for its subclasses.
OPTIONS = {
    "Agent": "inherited_members: true, members: [learn, predict, save, load, build_policy, fit]",
    "PIDM": "members: [predict_future, inverse_action]",
    "Transitions": "members: [of]",
    "Features": "members: [width]",
    **dict.fromkeys(["DESIGNS", "Inputs", "Prediction"], "show_if_no_docstring: true"),
    **dict.fromkeys(
        ["BC", "NearestNeighbor", "DAgger", "GAIL", "PIDMSettings", "Settings"], "members: false"
    ),
}
EXCLUDE_FROM_SEARCH = "---\nsearch:\n  exclude: true\n---\n"


def on_files(files, config):
    site = Files(file for file in files if file.src_dir != config.docs_dir)  # the theme's
    waiting = ["README.md", *config.extra_css, *(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
    seen = set()
    while waiting:
        if (name := waiting.pop()) in seen or not (path := ROOT / name).is_file():
            continue  # MkDocs reports a link to nothing
        seen.add(name)
        if name.endswith(NATIVE_SUFFIXES):
            file = File(name, str(ROOT), config.site_dir, config.use_directory_urls)
        else:
            text = (
                f"{EXCLUDE_FROM_SEARCH}# `{name}`\n\n````{path.suffix[1:]}\n{path.read_text('utf-8')}````\n"
            )
            file = File.generated(config, f"{name}.md", content=text)
        if name.startswith("benchmarks/") or file.generated_by:
            file.inclusion = InclusionLevel.NOT_IN_NAV
        if name.endswith(".md"):
            links = LINK.findall(path.read_text("utf-8"))
            waiting += [posixpath.normpath(posixpath.join(posixpath.dirname(name), link)) for link in links]
        site.append(file)
    runs = sorted(path.parent for path in ROOT.glob("benchmarks/results/*/results.csv"))
    site.append(File.generated(config, "docs/leaderboard.md", content=leaderboard_page(runs)))
    return site


def on_page_markdown(markdown, page, **_):
    if page.file.generated_by:
        return markdown
    text = LINK.sub(lambda link: link[0] if link[0].endswith(NATIVE_SUFFIXES) else f"{link[0]}.md", markdown)
    makers = {"api": lambda: api(text), "settings": settings, "commands": commands}
    return re.sub(r"<!-- generated: (\w+)(.*) -->", lambda found: makers[found[1]](*found[2].split()), text)


def api(page):
    """The docstring of each name in the page's table, under the first module that has it."""
    lines, seen = [], set()
    for module, listed in re.findall(r"^\| `([\w.]+)` \| (.*) \|$", page, re.MULTILINE):
        if names := [name for name in re.findall(r"`(\w+)`", listed) if name not in seen]:
            lines.append(f"## `{module}`")
            lines += [f"::: {module}.{name}\n    options: {{{OPTIONS.get(name, '')}}}" for name in names]
            seen.update(names)
    return "\n\n".join(lines)


def settings(path):
    """A table of the fields that a dataclass adds."""
    rows = ["| Setting | Default | Meaning |", "|---|---|---|"]
    for name, field in griffe.load(path, search_paths=[ROOT]).members.items():
        if field.is_attribute and "property" not in field.labels:
            default = re.sub(r"^positive\((.*)\)$", r"\1", str(field.value)).replace("'", '"')
            meaning = field.docstring.value if field.docstring else ""
            if (
                "Literal" in (kind := str(field.annotation))
                and len(words := re.findall(r"'(.*?)'", kind)) > 1
            ):
                meaning += f" One of {', '.join(f'`{word}`' for word in words)}."
            rows.append(f"| `{name}` | `{default}` | {' '.join(meaning.split())} |")
    return "\n".join(rows)


def commands():
    """What each command prints for ``--help``."""

    def sections(command, name):
        for word, child in getattr(command, "commands", {}).items():
            yield from sections(child, f"{name} {word}")
        if not hasattr(command, "commands"):
            context = command.context_class(command, info_name=name, terminal_width=84)
            yield f"## {name}\n\n```text\n{context.get_help()}\n```"

    return "\n\n".join(sections(get_command(app), "pidm"))
