"""What a newcomer types, and what the answers must make plain."""

import json

import pytest

import kvsim
from helpers import row, trace_of
from kvsim.results.tuning import verdict

TRACE = trace_of([row([1, 2, 3, 4, 5, n], out=3, at=50 * n) for n in range(6, 12)])


@pytest.mark.parametrize("counts", ["1..3,5", "1-3,5", ["1..2", 3, 5]])
def test_replicas_take_a_range(counts):
    assert list(kvsim.compare(TRACE, "lru", replicas=counts, jobs=1).summary["replicas"]) == [1, 2, 3, 5]


def test_a_plan_searches_a_range_of_replicas():
    plan = kvsim.plan(TRACE, replicas="2..4", slo="ttft_p99_ms=9000", jobs=1)
    assert (plan.to_dict()["searched"]["replicas"], plan.best["replicas"]) == ([2, 3, 4], 2)


@pytest.mark.parametrize(("counts", "mend"), [("4..1", "write 1..4"), ("0..2", "from 1 to"), ("1..99999999", "4,096")])
def test_a_bad_range_is_refused(counts, mend):
    with pytest.raises(kvsim.InputError, match=mend):
        kvsim.compare(TRACE, replicas=counts)


@pytest.mark.parametrize(("low", "keeps_defaults"), [(-0.5, True), (0.0, True), (0.5, False)])
def test_tuning_counts_the_defaults_apart_and_says_when_to_keep_them(low, keeps_defaults):
    trials = [{"policy": "p", "options": {}}, *({"policy": f"p:k={k}", "options": {"k": k}} for k in range(8))]
    gains = {"defaults": {"points": 1.0, "low": low, "high": 2.0}}
    found = {"trials": trials, "best": trials[3], "hit_rate_gains": gains, "metric": "hit_rate", "fit_requests": 50}
    lines = verdict(found)
    assert "tried the defaults and 8 sets of options" in lines[0]
    assert lines[1].startswith("Against the defaults, p:k=2 moves the hit rate by +1.00 points")
    assert lines[-1].startswith("Keep the defaults") == keeps_defaults


@pytest.mark.parametrize(
    ("line", "titles", "falls_back"),
    [
        ("vllm serve Qwen/Qwen3-8B -tp $TP --api-key s3cret", ["vLLM's GPU pool", "vLLM's CPU tier"], False),
        ("vllm serve openai/gpt-oss-120b", ["vLLM's GPU pool", "vLLM's CPU tier"], True),
        ("vllm serve qwen3-next-80b -tp 4", ["vLLM's GPU pool", "vLLM's CPU tier"], True),
        ("python -m sglang.launch_server --model-path Qwen/Qwen3-8B", ["SGLang"], False),
    ],
)
def test_deploy_follows_the_servers_engine_and_warns_of_its_model(kvsim_cli, line, titles, falls_back):
    done = kvsim_cli("deploy", "--policy", "lfu", "--server", line)
    assert [one[2:] for one in done.out.splitlines() if one.startswith("# ")] == titles
    assert ("go on under LRU instead of lfu" in done.err) == falls_back
    assert "s3cret" not in done.out + done.err


def test_help_tells_the_two_targets_apart(kvsim_cli):
    assert "--target NAME" in kvsim_cli("deploy", "--help").out
    assert "--target SHARE" in kvsim_cli("curve", "--help").out


def test_explain_does_not_blame_prompts_that_it_has_not_read(tmp_path):
    body = {"messages": [{"role": "user", "content": "the same words"}]}
    call = {"request": body, "response": {"usage": {"prompt_tokens": 90, "completion_tokens": 5}}}
    (log := tmp_path / "log.jsonl").write_text("\n".join(json.dumps(call | {"timestamp": at}) for at in (0, 9)))
    assert "pass --tokenizer" in kvsim.explain(log).to_dict()["remedies"]["never_seen"]
    assert "Only other prompts" in kvsim.explain(TRACE).to_dict()["remedies"]["never_seen"]


def test_a_mistyped_metric_gets_a_short_error_that_leads_to_the_list(kvsim_cli):
    error = kvsim_cli("compare", "--slo", "ttft_p99=500").err
    assert "Did you mean ttft_p99_ms?" in error
    assert "`kvsim list metrics`" in error
    assert len(error) < 200
    less, more = kvsim_cli("list", "metrics").out.split("more is better")
    assert ("ttft_p99_ms" in less, "hit_rate" in more, "hit_rate" in less) == (True, True, False)


@pytest.mark.parametrize(("model", "warns"), [("Qwen/Qwen3-8B -q fp8", True), ("openai/gpt-oss-120b -q mxfp4", False)])
def test_quantization_gets_a_warning_only_if_the_checkpoint_lacks_it(model, warns):
    notes = kvsim.compare(TRACE, server=f"vllm serve {model} -tp 2", jobs=1).notes
    assert any("-q" in note for note in notes) == warns
