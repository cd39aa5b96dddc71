"""Small request logs of every kind, against counts that were made without kvsim. `cases/README.md` says how."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT

pytestmark = pytest.mark.one_build
FOLDER = ROOT / "tests" / "cases"
CASES = json.loads((FOLDER / "cases.json").read_text())
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOWNLOAD = """
import sys, huggingface_hub
for name in "config.json", "tokenizer.json", "tokenizer_config.json":
    print(huggingface_hub.hf_hub_download(sys.argv[1], name))
"""


@pytest.fixture(scope="module")
def real_tokenizers(tmp_path_factory):
    """Another process gets the files, as this one is kept off the network."""
    online = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    try:
        command = [sys.executable, "-c", DOWNLOAD, MODEL]
        done = subprocess.run(command, env=online, capture_output=True, text=True, check=True, timeout=60)
    except subprocess.SubprocessError:
        pytest.skip(f"the tokenizer of {MODEL} cannot be downloaded")
    folders = {name: tmp_path_factory.mktemp(name) for name in ("PLAIN", "TOOLS")}
    for folder in folders.values():
        for file in done.stdout.splitlines():
            shutil.copyfile(file, folder / os.path.basename(file))
    shutil.copyfile(FOLDER / "tools-template.jinja", folders["TOOLS"] / "chat_template.jinja")
    return folders


@pytest.mark.parametrize("name", CASES)
def test_case(name, kvsim_cli, request):
    flags, wanted = CASES[name].get("flags", []), dict(CASES[name]["want"])
    tokenizers = request.getfixturevalue("real_tokenizers") if "--tokenizer" in flags else {}
    settings = "--mode sequential --policy lru --capacity 1000000blocks --format json"
    done = kvsim_cli("compare", FOLDER / name, *settings.split(), *(tokenizers.get(flag, flag) for flag in flags))
    if wanted.pop("or_refused", False) and done.code == 2:
        assert f"{name}, line" in done.err
        return
    assert done.code == 0, done.err
    result = json.loads(done.out)
    trace, (row,) = result["trace"], result["results"]
    if word := wanted.pop("note", None):
        assert word in " ".join(result["notes"]).replace(str(FOLDER / name), "").lower()
    for key, value in wanted.items():
        least, most = value if isinstance(value, list) else (value, value)
        assert least <= (trace if key == "duration_s" else row)[key] <= most, key
