"""``pidm list``: what there is to train, and on what."""

from pidm_agents.cli.options import JsonFlag, columns, emit


def list_all(as_json: JsonFlag = False) -> None:
    """Show the environments, agents, file formats and benchmark suites."""
    import gymnasium as gym

    from pidm_agents.core import registry
    from pidm_agents.data.formats import registry as formats
    from pidm_agents.experiments.spec import list_suites, load_suite

    envs = [name for name in gym.registry if name.startswith("PIDM-")]
    agents = {name: registry.unavailable(name) for name in registry.list_agents()}
    broken = {name: reason for name in formats.list_formats() if (reason := formats.unavailable(name))}
    suites = {name: load_suite(name).description.splitlines()[0] for name in list_suites()}
    lines = [
        "Environments",
        *(f"  {name}" for name in envs),
        "\nAgents",
        columns([["", name, f"unavailable: {reason}" if reason else ""] for name, reason in agents.items()]),
        "\nFormats",
        columns(
            [
                ["", name, f"unavailable: {broken[name]}" if name in broken else _about(name)]
                for name in formats.list_formats()
            ]
        ),
        "\nSuites",
        columns([["", name, about] for name, about in suites.items()]),
    ]
    unavailable = {name: reason for name, reason in agents.items() if reason}
    result = {
        "environments": envs,
        "agents": list(agents),
        "unavailable": unavailable,
        "formats": formats.list_formats(),
        "unavailable_formats": broken,
        "suites": list(suites),
    }
    emit(result, "\n".join(lines), as_json)


def _about(name: str) -> str:
    from pidm_agents.data.formats.registry import get_format, suffixes_of

    form = get_format(name)
    kinds = [*suffixes_of(name), *["a dataset's folder"] * bool(form.markers)]
    return f"{'reads and writes' if form.writer else 'reads'} {', '.join(kinds)}"
