"""`kvsim deploy`."""

from kvsim.adapters.deployed import Deployed
from kvsim.adapters.launch import TARGETS, launch_line
from kvsim.cli.flags import command
from kvsim.cli.output import show, tell
from kvsim_base.errors import InputError
from kvsim_base.notes import Level, Note
from kvsim_base.options import Option, choice
from kvsim_base.units import capacity

_GROUP = "Deploying"


def _size_in_bytes(wanted: object) -> int:
    if (size := capacity(wanted)).unit != "bytes" or not size.amount:
        raise ValueError("expected an amount of memory, such as 64GiB")
    return size.amount


@command(
    None,
    [
        Option("policy", None, str, "One policy, as `compare` takes it: learned, or my.py:Mine:option=1.", _GROUP),
        Option("target", None, choice(*TARGETS), f"Print one line alone. One of: {', '.join(TARGETS)}.", _GROUP),
        Option("cpu_capacity", "64GiB", _size_in_bytes, "The size of vLLM's CPU tier.", _GROUP),
        Option("model", None, str, "The model, for a policy that reads `context.model`.", _GROUP),
    ],
)
def deploy(policy: str | None, target: str | None, cpu_capacity: int, model: str | None) -> None:
    """Print the commands that run a policy inside vLLM or SGLang. Put your model and flags in the place of MODEL."""
    if policy is None:
        raise InputError("name the policy to deploy, as in `kvsim deploy --policy learned`")
    deployed = Deployed.load(policy, model)
    tell(*(Note(warning, Level.WARNING) for warning in deployed.plugin.warnings))
    if target is not None:
        show(launch_line(TARGETS[target], deployed, model, cpu_capacity))
        return
    sections, refusals = [], []
    for place in TARGETS.values():
        try:
            sections.append(f"# {place.title}\n{launch_line(place, deployed, model, cpu_capacity)}")
        except InputError as refusal:
            refusals.append((place.title, refusal))
    if not sections:
        raise refusals[0][1]
    show("\n\n".join(sections))
    tell(*(Note(f"no command for {title}: {refusal}", Level.NOTE) for title, refusal in refusals))
