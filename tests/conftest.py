import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

from helpers import SAMPLES
from kvsim.cli import main

os.environ["HF_HUB_OFFLINE"] = "1"  # an unknown model id must never reach the network
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("KVSIM_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def kvsim_cli(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["kvsim", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return call


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """A real tokenizer in which each word is a token, with a template that adds two tokens to each message."""
    import tokenizers
    import transformers

    model = tokenizers.Tokenizer(tokenizers.models.WordLevel(unk_token="<unk>"))
    model.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    text = " ".join((SAMPLES / name).read_text() for name in ("sharegpt.json", "openai_batch.jsonl"))
    words = [text.replace('"', " "), "system user assistant END TOOLS"]
    model.train_from_iterator(
        words, tokenizers.trainers.WordLevelTrainer(special_tokens=["<unk>"], show_progress=False)
    )
    template = (
        "{% if tools %}TOOLS {% endif %}{% for m in messages %}{{ m.role }} {{ m.content }} END {% endfor %}"
        "{% if add_generation_prompt %}assistant {% endif %}"
    )
    folder = tmp_path_factory.mktemp("tokenizer")
    transformers.PreTrainedTokenizerFast(tokenizer_object=model, chat_template=template).save_pretrained(folder)
    return folder
