"""Breaks in chat logs, through a byte-pair tokenizer and a template that lists tools as JSON."""

import json
import random

import pytest

from kvsim_traces.breaks import find_breaks
from planted_logs import hits, loaded

TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
    "{% if loop.first and tools %} Tools: {{ tools | tojson }}{% endif %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
WORDS = [first + last for first in ("ka", "mo", "ri", "tu", "se", "lo") for last in ("n", "ma", "ser", "ti", "l", "po")]


def text(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


def chat_log(plant=None, repetitive=False):
    rng, noise = random.Random(0), random.Random(1)
    system, tools, histories, rows = text(rng, 600), [], [[] for _ in range(8)], []
    for index in range(6):
        parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
        parameters |= {"required": ["query"]} if index % 2 else {}
        about = f"{WORDS[index]} " * 70 if repetitive else text(rng, rng.randrange(5, 40))
        function = {"name": WORDS[index], "description": about, "parameters": parameters}
        tools.append({"type": "function", "function": function})
    for index, history in enumerate(3 * histories):
        now = f"{9 + index // 9}:{index * 7 % 60:02}" if plant == "timestamp" else ""
        history.append({"role": "user", "content": text(rng, rng.randrange(5, 40))})
        messages = [{"role": "system", "content": f"The time is {now}. {system}"}, *history]
        listed = noise.sample(tools, len(tools)) if plant == "shuffle" else tools
        rows.append({"created": index, "messages": messages, "tools": listed, "output_length": 9})
        history.append({"role": "assistant", "content": text(rng, 60)})
    return rows


@pytest.fixture(scope="module")
def byte_pairs(tmp_path_factory):
    import tokenizers
    import transformers

    model = tokenizers.ByteLevelBPETokenizer()
    markers = [f"<|{name}|>" for name in ("system", "user", "assistant", "end")]
    model.train_from_iterator(map(json.dumps, chat_log()), vocab_size=600, special_tokens=markers, show_progress=False)
    folder = tmp_path_factory.mktemp("byte_pairs")
    transformers.PreTrainedTokenizerFast(tokenizer_object=model, chat_template=TEMPLATE).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("plant", "repetitive", "before"),
    [("timestamp", False, "The time is"), ("shuffle", False, '"name": "'), ("shuffle", True, '"name": "')],
)
def test_a_plant_is_found_where_it_lies(tmp_path, byte_pairs, plant, repetitive, before):
    import transformers

    rows = chat_log(plant, repetitive)
    trace, clean = (loaded(tmp_path, log, tokenizer=str(byte_pairs)) for log in (rows, chat_log(None, repetitive)))
    [found] = find_breaks(trace, 16)
    assert find_breaks(clean, 16) == []
    assert found.recoverable_tokens == pytest.approx(hits(clean) - hits(trace), rel=0.05)

    tokenizer = transformers.AutoTokenizer.from_pretrained(byte_pairs)
    prompt = tokenizer.apply_chat_template(rows[0]["messages"], tools=rows[0]["tools"], tokenize=False)
    equal = tokenizer.decode(tokenizer.encode(prompt)[: found.position])
    assert equal.rstrip() == prompt[: prompt.index(before) + len(before)]
    assert found.text.before.rstrip().endswith(before)
    assert found.text.earlier != found.text.later
    assert found.field.startswith("messages[0]" if plant == "timestamp" else "tools")
