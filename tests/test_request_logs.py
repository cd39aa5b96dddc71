"""Logs of text. Each is compared with the plain chat that says the same, rendered by transformers itself."""

import json
import random

import pandas as pd
import pytest
import tokenizers
import transformers

import kvsim
from helpers import SAMPLES, hits, write_rows
from kvsim_traces.formats import FORMATS
from kvsim_traces.formats.text.base import TextFormat
from kvsim_traces.reading.collector import Collector
from kvsim_traces.text import tokenizer as tokenizing
from test_saved_files import mutated

pytestmark = pytest.mark.one_build

TEMPLATE = (
    "{% if strftime_now is defined %}{{ strftime_now('%Y') }}{% endif %}{{ reasoning_effort }}"
    "{% if tools %}<s>tools\n{{ tools | tojson }}</s>{% endif %}"
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.reasoning_content }}{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
SCHEMA = {"type": "object", "properties": {}}
TOOL = {"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": SCHEMA}}
CALL = {"type": "function", "function": {"name": "read", "arguments": {"path": "a"}}}
PLAIN = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What is in a?"},
    {"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": [CALL]},
    {"role": "tool", "content": "Birds."},
]
ASK = PLAIN[1]
SAME_AS_PLAIN = {
    "chat": {
        "tools": json.dumps([TOOL]),
        "messages": [
            {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
            ASK,
            {
                "role": "assistant",
                "content": "Wait.",
                "reasoning": "Hm.",
                "tool_calls": [{"id": "1", "function": {"name": "read", "arguments": '{"path":"a"}'}}],
            },
            {"role": "tool", "tool_call_id": "1", "content": "Birds."},
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": t} for t in ("x-anthropic-billing-header: 1", "Be ", "brief.")],
        "tools": [{"name": "read", "input_schema": SCHEMA, "description": "Reads.", "cache_control": {"type": "x"}}],
        "messages": [
            ASK,
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                    {"type": "text", "text": "Wait."},
                    {"type": "tool_use", "id": "1", "name": "read", "input": {"path": "a"}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "Birds."}]}]},
        ],
    },
    "responses": {
        "instructions": "Be brief.",
        "tools": [{"type": "function", **TOOL["function"]}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "What is in a?"}]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
            {"type": "function_call", "call_id": "1", "name": "read", "arguments": '{"path": "a"}'},
            {"type": "function_call_output", "call_id": "1", "output": "Birds."},
        ],
    },
}
LOGS = {  # the format, and the tokens of the second prompt and of its hit when each word is a token
    "claude-trace.jsonl": ("chat", 28, 25),
    "responses.jsonl": ("chat", 38, 30),
    "litellm.jsonl": ("litellm", 28, 25),
    "langfuse.jsonl": ("langfuse", 28, 25),
    "otel.jsonl": ("otel", 28, 25),
    "aiperf-messages.jsonl": ("aiperf", 39, 30),
    "dynamo-payloads.jsonl": ("dynamo-payloads", 28, 25),
    "sglang-log.jsonl": ("sglang-log", 28, 25),
}


@pytest.fixture(scope="module")
def library():
    """A tokenizer that loses nothing, and whose tokens span several characters."""
    model = tokenizers.Tokenizer(tokenizers.models.BPE())
    model.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    model.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    model.train_from_iterator([json.dumps(PLAIN)], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=model, chat_template=TEMPLATE)


@pytest.fixture
def read(library, tmp_path, monkeypatch):
    """Reads rows. The trace comes with each row's tokens, the wording and all that was said."""
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda name: library)
    real_encode, real_rows = tokenizing.Tokenizer.encode, Collector._need_rows

    def call(rows, template=TEMPLATE, **options):
        call.prompts = []

        def encode(self, texts):
            encoded = real_encode(self, texts)
            call.prompts += [tokens for tokens in encoded if tokens[-3:] == library.encode("<s>assistant\n")[-3:]]
            return encoded

        def need_rows(self):
            call.wording = self.format.wording
            real_rows(self)

        monkeypatch.setattr(tokenizing.Tokenizer, "encode", encode)
        monkeypatch.setattr(Collector, "_need_rows", need_rows)
        monkeypatch.setattr(library, "chat_template", template)
        trace = kvsim.load_trace(write_rows(tmp_path / "log", rows), **{"tokenizer": "any"} | options)
        call.said = " ".join(trace.origin.notes + trace.origin.assumptions)
        return trace

    return call


def expected(library, messages, **more):
    template = TEMPLATE.replace("strftime_now('%Y')", "2025")
    return library.apply_chat_template(messages, chat_template=template, add_generation_prompt=True, **more)[
        "input_ids"
    ]


def sample(name):
    return [json.loads(line) for line in (SAMPLES / name).read_text().splitlines()]


@pytest.mark.parametrize("wrap", [dict, lambda b: {"params": b}, lambda b: {"request": {"body": json.dumps(b)}}])
@pytest.mark.parametrize("api", SAME_AS_PLAIN)
def test_each_api_says_the_same(read, library, api, wrap):
    read([wrap(SAME_AS_PLAIN[api])])
    assert read.prompts == [expected(library, PLAIN, tools=[TOOL])]
    assert "Warning" not in read.said


@pytest.mark.parametrize("name", LOGS)
def test_samples(name, tokenizer):
    trace = kvsim.load_trace(SAMPLES / name, tokenizer=tokenizer)
    assert (trace.origin.format, trace.prompt_tokens[1], hits(trace, block_size=1)[1]) == LOGS[name]
    assert (trace.duration_s, trace.output_tokens.tolist()) == (5, [3, 3])


def test_every_format_has_a_sample():
    of_text = {name for name, format in FORMATS.items() if issubclass(format, TextFormat)}
    assert {format for format, _, _ in LOGS.values()} | {"sharegpt"} == of_text


@pytest.mark.parametrize("name", ["claude-trace", "litellm", "langfuse", "otel", "dynamo-payloads"])
def test_without_a_tokenizer_the_counts_are_read(name):
    trace = kvsim.load_trace(SAMPLES / f"{name}.jsonl")
    assert (trace.prompt_tokens.tolist(), hits(trace)) == ([28, 28], [0, 0])
    assert "--tokenizer would show" in " ".join(trace.origin.assumptions)
    assert hits(kvsim.load_trace(SAMPLES / f"{name}.jsonl", assume_prefix=16)) == [0, 16]


def test_attributes_are_handed_on():
    def values(name, *attributes):
        return [kvsim.load_trace(SAMPLES / name).attributes[each].values()[1] for each in attributes]

    assert values("claude-trace.jsonl", "tenant", "stop_reason", "cached_tokens") == ["a", "end_turn", 20]
    assert values("sglang-log.jsonl", "request_id", "stop_reason", "cached_tokens", "e2e_ms") == ["b", "stop", 25, 1000]
    assert values("langfuse.jsonl", "request_id", "cached_tokens", "e2e_ms") == ["o1", 16, 2000]


def test_sharegpts_dialect(read, library):
    said = [("human", "What is in a?"), ("function_call", json.dumps(CALL["function"])), ("observation", "Birds.")]
    turns = [{"from": role, "value": text} for role, text in [*said, ("gpt", "Birds.")]]
    read([{"system": "Be brief.", "tools": json.dumps([TOOL]), "conversations": turns}])
    plain = [*PLAIN[:2], {"role": "assistant", "content": "", "tool_calls": [CALL]}, PLAIN[3]]
    assert read.prompts == [expected(library, plain[:count], tools=[TOOL]) for count in (2, 4)]


def test_chains_branch_and_come_in_any_order(read, library):
    def turn(id, previous, **more):
        output = [{"role": "assistant", "content": id.upper()}]
        return {
            "body": {"input": id, "previous_response_id": previous, **more},
            "response": {"id": id, "output": output},
        }

    def said(ids):
        pairs = [({"role": "user", "content": id}, {"role": "assistant", "content": id.upper()}) for id in ids]
        return [message for pair in pairs for message in pair][:-1]

    first = turn("a", None, instructions="Be brief.")
    read([turn("c", "b"), first, turn("b", "a"), turn("d", "a"), turn("f", "e"), turn("e", "lost"), turn("x", "x")])
    chats = [[PLAIN[0], *said("a")], *map(said, ["ab", "abc", "ad", "e", "ef", "x"])]
    assert read.prompts == [expected(library, chat) for chat in chats]
    assert "is not in the log lack its history: 2." in read.said


def test_completions(read, library):
    trace = read([{"prompt": [1, 2, 3]}, {"prompt": [[1, 2, 4], [5]]}, {"prompt": ["Be brief.", "Hm."]}])
    assert trace.prompt_tokens.tolist() == [3, 3, 1, len(library.encode("Be brief.")), len(library.encode("Hm."))]
    assert hits(trace, block_size=1)[1] == 2


def test_pictures_and_adapters_end_a_match(read):
    def row(url, **more):
        parts = ["Look:", {"type": "image_url", "image_url": {"url": url}}, "What is it?"]
        return {"messages": [{"role": "user", "content": parts}], **more}

    trace = read([row("a"), row("b"), row("a"), row("a", lora_path="x")])
    before = next(index for index, token in enumerate(read.prompts[0]) if token >= 2**61)
    assert hits(trace, block_size=1) == [0, before, trace.prompt_tokens[0] - 1, 0]
    assert "Look:\n⟦image 2⟧\nWhat" in read.wording.decode(read.prompts[1])


def test_what_reaches_no_prompt_is_named(read):
    odd = {"role": "user", "content": [{"type": "text", "text": "a", "tone": "dry"}, {"type": "riddle"}], "mood": 1}
    body = {"messages": [*PLAIN, odd], "tools": [TOOL, {"type": "web_search"}], "context": "b", "temperature": 0}
    read([body | {"reasoning_effort": "low"}], "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}")
    names = "'tone'", "'riddle'", "'mood'", "'web_search'", "'context'", "'reasoning_effort'", "'system' messages"
    assert all(name in read.said for name in (*names, "tools, tool calls, reasoning", "tool results"))
    assert "temperature" not in read.said


def test_template_inputs_and_a_prefilled_answer(read, library):
    read([{"messages": [ASK], "chat_template_kwargs": {"reasoning_effort": "low", "tokenize": True}}])
    assert read.prompts == [expected(library, [ASK], reasoning_effort="low")]
    begun = [ASK, {"role": "assistant", "content": "Hm"}]
    trace = read([{"messages": begun, "continue_final_message": True}])
    assert trace.prompt_tokens[0] == len(expected(library, [ASK]) + library.encode("Hm"))


def test_a_template_for_one_call_a_message_loses_none(read):
    rows = [{"messages": [ASK, {"role": "assistant", "tool_calls": [CALL, CALL]}]}]
    read(rows, TEMPLATE.replace("m.tool_calls or []", "(m.tool_calls or [])[:1]"))
    assert read.wording.decode(read.prompts[0]).count("path") == 2


def test_the_field_of_each_token(read, library):
    read([SAME_AS_PLAIN["anthropic"]])
    (tokens,) = read.prompts

    def field_of(word):
        position = next(end for end in range(len(tokens)) if word in library.decode(tokens[: end + 1]))
        return read.wording.field_at(0, tokens[:position])

    fields = ["tools", "system", "messages[0] (user)", *["messages[1] (assistant)"] * 2, "messages[2] (user)"]
    assert list(map(field_of, ["Reads", "Be", "What", "Hm", "path", "Birds"])) == fields


def test_a_streamed_answer_recurs(read):
    deltas = [{"content": "Wa"}, {"content": "it."}, {"tool_calls": [{"index": 0, "function": {"name": "read"}}]}]
    deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": part}}]} for part in ('{"path"', ':"a"}')]
    stream = "".join(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas) + "data: [DONE]"
    after = [ASK, {"role": "assistant", "content": "Wait.", "tool_calls": [CALL]}, PLAIN[3]]
    trace = read([{"messages": [ASK], "response": stream}, {"messages": after}])
    assert hits(trace, block_size=1)[1] == trace.prompt_tokens[0] + trace.output_tokens[0] - 1


def test_litellms_traps(read):
    row = sample("litellm.jsonl")[0]
    redacted = row | {"messages": [{"role": "user", "content": "redacted-by-litellm"}]}
    others = [row | change for change in ({"cache_hit": True}, {"status": "failure"}, {"call_type": "aembedding"})]
    trace = read([row | {"prompt_tokens": 900}, redacted, redacted, *others])
    assert (trace.prompt_tokens.tolist()[1:], hits(trace, block_size=1)) == ([28, 28], [0, 0, 0])
    assert "redacted" in read.said
    assert "off the server's own counts" in read.said


def test_sglangs_traps(read):
    received, finished, other, _ = sample("sglang-log.jsonl")
    trace = read([finished, other], tokenizer=None)
    assert (trace.duration_s, trace.output_tokens.tolist(), hits(trace, block_size=1)) == (5, [3, 0], [0, 25])
    for cut in ({"input_ids": [1] * 1024 + ["..."] + [1] * 1024}, {"text": "a" * 1024 + "..." + "a" * 1024}):
        with pytest.raises(kvsim.InputError, match="level 3"):
            read([received | {"obj": cut}])


@pytest.mark.parametrize(
    ("row", "later", "duration_s"),
    [({"payload": {"messages": [ASK]}}, 20, 0.02), ({"messages": [ASK]}, 2000, 2), ({"messages": [ASK]}, 2, 2)],
)
def test_aiperf_counts_milliseconds(read, row, later, duration_s):
    assert read([row | {"timestamp": at} for at in (0, later)]).duration_s == duration_s


def test_a_bad_request_is_skipped_alone(read):
    bad = [{"prompt": "\ud800"}, {"prompt": [[]]}, {"messages": [ASK], "tools": "[" * 99 + "]" * 99}]
    for row, cause in zip(bad, ["surrogate", "has 0 tokens", "nested deeper"], strict=True):
        with pytest.raises(kvsim.InputError, match=f"line 2: .*{cause}"):
            read([{"prompt": "a"}, row])
    assert len(read([{"prompt": "a"}, *bad, {"prompt": "b"}], skip_bad_rows=True)) == 2


def test_a_huge_text_is_refused_early(read, monkeypatch):
    monkeypatch.setattr(tokenizing, "MAX_REQUEST_TOKENS", 50)
    with pytest.raises(kvsim.InputError, match="more than the limit"):
        read([{"prompt": "x " * 99}])


@pytest.mark.parametrize("name", LOGS)
def test_fuzzing_finds_no_traceback_and_echoes_no_header(read, tmp_path, name):
    rng, refused = random.Random(name), 0
    for _ in range(100):
        (tmp_path / "t").write_bytes(mutated((SAMPLES / name).read_bytes(), rng))
        try:
            trace = kvsim.load_trace(
                tmp_path / "t", tokenizer=rng.choice(["any", None]), skip_bad_rows=rng.random() < 0.5
            )
            said = str(trace.origin)
        except kvsim.InputError as error:
            refused, said = refused + 1, str(error)
        assert "made-up-secret" not in said
    assert refused


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [{"role": "user", "said": "a"}]}, "text may be under .'said'"),
        ({"messages": [{"role": "user", "content": [{"type": "text", "said": "a"}]}]}, "no text under any"),
        ({"input": json.dumps(PLAIN)[:70]}, "cuts it short"),
        ({"messages": [ASK], "response": {"status_code": 500}}, "Calls that failed are left out: 1"),
    ],
)
def test_text_is_never_counted_as_nothing(read, row, cause):
    with pytest.raises(kvsim.InputError, match=cause):
        read([row])


def test_counts_stand_whatever_the_text_beside_them(read):
    assert read([{"prompt_tokens": 5, "messages": "hidden"}], tokenizer=None).prompt_tokens.tolist() == [5]


def test_token_ids_in_strings_are_no_batch(read):
    row = sample("sglang-log.jsonl")[0] | {"obj": {"input_ids": ["1", "2", 3.0]}}
    assert read([row]).prompt_tokens.tolist() == [3]


def test_truncation_that_was_saved_with_a_tokenizer_is_ignored(read, library):
    library.backend_tokenizer.enable_truncation(2)
    assert read([{"messages": PLAIN[:2]}]).prompt_tokens.tolist() == [len(expected(library, PLAIN[:2]))]


def test_a_table_with_json_in_its_cells_and_columns_of_its_own(tmp_path, tokenizer):
    rows = [row | {"usage_details": json.dumps(row["usage_details"])} for row in sample("langfuse.jsonl")]
    pd.DataFrame(rows).assign(at_ms=[0, 70], team=["a", "b"]).to_csv(tmp_path / "t.csv")
    trace = kvsim.load_trace(tmp_path / "t.csv", tokenizer=tokenizer, columns="time=at_ms,request_id=team")
    assert (trace.duration_s, hits(trace, block_size=1)) == (0.07, [0, 25])
    assert trace.attributes["request_id"].values() == ["a", "b"]


def test_an_unknown_field_of_sglangs_request_is_named(read):
    received = sample("sglang-log.jsonl")[0]
    received["obj"] |= {"bidir_prefix_len": 9, "return_entropy": False, "stream": True}
    remarks = " ".join(read([received]).origin.assumptions + read([received]).origin.notes)
    assert ["bidir_prefix_len" in remarks, "return_entropy" in remarks, "stream" in remarks] == [True, False, False]


def test_a_span_that_was_exported_twice_counts_once(read):
    span = {"trace_id": "t", "span_id": "a", "start_time": 5, "attributes": {"gen_ai.usage.input_tokens": 40}}
    assert len(read([span, span, span | {"span_id": "b"}])) == 2


def test_a_models_folder_without_its_tokenizer_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gemma2"}')
    (tmp_path / "log.jsonl").write_text('{"prompt": "Every word would be unknown."}')
    with pytest.raises(kvsim.InputError, match="holds its tokenizer's files"):
        kvsim.load_trace(tmp_path / "log.jsonl", tokenizer=str(tmp_path))
