"""`kvsim deploy`."""

from typing import cast

from kvsim.adapters.deployed import Deployed
from kvsim.adapters.launch import TARGETS, fallback_warnings, launch_line
from kvsim.cli.flags import command
from kvsim.cli.output import show, tell
from kvsim.config.settings import SETTINGS
from kvsim.server_lines import read_server
from kvsim_base.errors import InputError
from kvsim_base.notes import Level, Note, warning
from kvsim_base.options import Option, choice, text
from kvsim_base.units import capacity

_GROUP = "Deploying"


def _size_in_bytes(wanted: object) -> int:
    if (size := capacity(wanted)).unit != "bytes" or not size.amount:
        raise ValueError("expected an amount of memory, such as 64GiB")
    return size.amount


def _engine_and_model(server: str, model: str | None) -> tuple[object, str]:
    """The line's other settings do not matter here. They count as given, so that they may hold variables."""
    given = dict.fromkeys(SETTINGS.keys() - {"engine", "model"})
    settings = read_server(server, given | ({"model": model} if model else {})).settings
    return settings["engine"], model or str(*cast(list[object], settings["model"]))


@command(
    None,
    [
        Option("policy", None, str, "One policy, as `compare` takes it: learned, or my.py:Mine:option=1.", _GROUP),
        Option("target", None, choice(*TARGETS), f"Print one line alone. One of: {', '.join(TARGETS)}.", _GROUP),
        Option("cpu_capacity", "64GiB", _size_in_bytes, "The size of vLLM's CPU tier.", _GROUP),
        Option("model", None, str, "The model, to check that the adapters follow it, and for `context.model`.", _GROUP),
        Option("server", None, text, "A launch line, or a script with one, that names the engine and model.", _GROUP),
    ],
)
def deploy(policy: str | None, target: str | None, cpu_capacity: int, model: str | None, server: str | None) -> None:
    """Print the commands that run a policy inside vLLM or SGLang. Put your model and flags in the place of MODEL."""
    if policy is None:
        raise InputError("name the policy to deploy, as in `kvsim deploy --policy learned`")
    places = list(TARGETS.values())
    if server is not None:
        engine, model = _engine_and_model(server, model)
        places = [place for place in places if place.engine == engine]
    if target is not None:
        places = [TARGETS[target]]
    deployed = Deployed.load(policy, model)
    tell(*map(warning, deployed.plugin.warnings))
    if any(place.engine == "vllm" for place in places):
        tell(*fallback_warnings(deployed))
    if target is not None:
        show(launch_line(TARGETS[target], deployed, model, cpu_capacity))
        return
    sections, refusals = [], []
    for place in places:
        try:
            sections.append(f"# {place.title}\n{launch_line(place, deployed, model, cpu_capacity)}")
        except InputError as refusal:
            refusals.append((place.title, refusal))
    if not sections:
        raise refusals[0][1]
    show("\n\n".join(sections))
    tell(*(Note(f"no command for {title}: {refusal}", Level.NOTE) for title, refusal in refusals))
