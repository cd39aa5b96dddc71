"""Loads a model: a preset, a Hugging Face `config.json`, or a Hugging Face id."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from kvsim.costs.model import Model
from kvsim.costs.models import hub
from kvsim.costs.models.quantization import QUANTIZATION_FILE
from kvsim.costs.models.reader import model_from_fields as model_from_fields
from kvsim_base.errors import InputError, brief, unknown
from kvsim_base.json_files import read_object
from kvsim_base.notes import warning
from kvsim_base.sources import open_source

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_QUANTIZED_ID = re.compile(r"fp[48]|int[48]|awq|gptq", re.IGNORECASE)


def presets() -> dict[str, dict[str, Any]]:
    """Returns each preset's fields, which are those of a `config.json`."""
    text = (Path(__file__).parent / "presets" / "models.json").read_text()
    return dict(json.loads(text))


def load_model(wanted: object) -> Model:
    """Loads a preset, a `config.json`, the folder that holds one, or the model with a Hugging Face id."""
    if isinstance(wanted, Model):
        return wanted
    name = str(wanted).strip()
    known = presets()
    if name.lower() in known:
        return model_from_fields(name.lower(), known[name.lower()])
    if os.path.exists(os.path.expanduser(name)) or name.endswith(".json"):
        return _from_files(name, Path(name))
    if preset := hub.preset_of(name):
        return load_model(preset)
    if _HUB_ID.fullmatch(name):
        return _from_hub(name)
    if "/" in name:
        raise InputError(f"the model {brief(name, 120)} is no preset and no path here; pass --model config.json")
    raise unknown("model", name, known, "a Hugging Face id, or the path of a config.json")


def files_of(place: Path) -> list[Path]:
    """Lists the files that are read for the model at this path: its config, then its quantization if there is one."""
    config = place / "config.json" if place.expanduser().is_dir() else place
    beside = config.with_name(QUANTIZATION_FILE) if config.name == "config.json" else None
    return [config, beside] if beside and beside.expanduser().exists() else [config]


def _from_files(name: str, place: Path) -> Model:
    return model_from_fields(name, *(read_object(open_source(path)) for path in files_of(place)))


def _from_hub(hub_id: str) -> Model:
    model = _from_files(hub_id, hub.config_of(hub_id))
    if model.quantization != "none" or not _QUANTIZED_ID.search(hub_id):
        return model
    text = f"{hub_id} is taken at 16 bits, whatever its name says; the Hugging Face cache may lack {QUANTIZATION_FILE}."
    return dataclasses.replace(model, notes=(*model.notes, warning(text)))
