"""Reads the body of a request to OpenAI's chat, completions or Responses API, or to Anthropic's Messages API."""

import re
from typing import Annotated, Any, TypeAlias

import msgspec

from kvsim_traces.reading.rows import BadRow, Record
from kvsim_traces.text.conversation import Conversation, Message, PlainText, Prompt, Reading
from kvsim_traces.text.fields import Fields, keys, parsed, wrong_kind
from kvsim_traces.text.messages import read_messages, read_texts, read_tools, without_billing_line
from kvsim_traces.text.responses import read_items

PROMPT_KEYS = "messages", "input", "prompt", "text_input"
SYSTEM_KEYS = "system", "instructions", "system_prompt"
_TokenId: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
_OPENS_AS_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["']role["']\s*:""")
_GROUPS_OF_SETTINGS = "reasoning", "output_config", "thinking", "text"
HARMLESS = keys(
    # How the answer is drawn.
    "temperature top_p top_k min_p seed n best_of stop stop_sequences stop_token_ids ignore_eos min_tokens max_tokens "
    "max_completion_tokens max_output_tokens max_new_tokens max_tool_calls frequency_penalty presence_penalty "
    "repetition_penalty length_penalty logit_bias bad_words allowed_token_ids use_beam_search thinking_token_budget "
    "sampling_params watermarking repetition_detection prediction verbosity modalities "
    # vLLM holds the answer to these with a grammar, and leaves the prompt alone.
    "tool_choice function_call parallel_tool_calls response_format structured_outputs guided_json guided_regex "
    "guided_choice guided_grammar "
    # What is sent back, and how.
    "stream stream_options stream_interval echo logprobs top_logprobs prompt_logprobs include include_reasoning "
    "include_stop_str_in_output skip_special_tokens spaces_between_special_tokens return_token_ids "
    "return_tokens_as_token_ids background store timeout max_retries "
    # Hints to a provider.
    "metadata service_tier safety_identifier cache_control prompt_cache_key prompt_cache_retention "
    "prompt_cache_options anthropic_version anthropic_beta betas kv_transfer_params headers extra_headers"
)


def read_prompts(body: Fields, reading: Reading) -> list[Prompt]:
    """Returns a body's prompts: one, or several for a batch of completions, or none if its text was not logged."""
    if messages := _messages(body, reading):
        return [conversation_of(messages, body, reading)]
    written = body.take("prompt", "text_input")
    written = parsed(written) if _are_messages(written) else written
    prompt = written if isinstance(written, list) else [written] if written else []
    if prompt and isinstance(prompt[0], dict) and isinstance(written, list):
        return [conversation_of(_listed(prompt, "prompt", reading), body, reading)]
    if prompt and isinstance(written, str) and (body.has(*SYSTEM_KEYS) or body.has("tools")):
        return [conversation_of([Message("prompt (user)", "user", [written])], body, reading)]
    if isinstance(written, list) and written and not isinstance(written[0], str | list):
        return [token_ids(written, "prompt")]
    opening = body.flag("add_special_tokens", True)
    return [PlainText(each, opening) if isinstance(each, str) else token_ids(each, "prompt") for each in prompt]


def conversation_of(messages: list[Message], body: Fields, reading: Reading) -> Conversation:
    """Puts messages together with all else that a body gives to the template."""
    system = body.take(*SYSTEM_KEYS)
    if isinstance(blocks := parsed(system), list) and all(isinstance(each, dict) and "type" in each for each in blocks):
        system = blocks
    if text := "".join(without_billing_line(read_texts(system, reading), reading)):
        messages = [Message(next(filter(body.has, SYSTEM_KEYS)), "system", [text]), *messages]
    tools = read_tools(body.items("tools") + body.items("functions"), reading)
    continues = body.flag("continue_final_message", False)
    opens_answer = body.flag("add_generation_prompt", True) and not continues
    special_tokens = body.flag("add_special_tokens", False)
    return Conversation(messages, tools, _template_inputs(body), continues, opens_answer, special_tokens)


def token_ids(value: object, name: str) -> list[int]:
    if not isinstance(value, list):
        raise wrong_kind(name, value, "text or a list of token ids")
    try:
        return msgspec.convert(value, list[_TokenId], strict=False)
    except (msgspec.ValidationError, UnicodeError):
        raise BadRow(f"{name} holds something that is no token id") from None


def _messages(body: Fields, reading: Reading) -> list[Message]:
    if body.has("messages"):
        return _listed(body.items("messages"), "messages", reading)
    written = body.take("input")
    items = parsed(written)
    if isinstance(written, str) and not _are_messages(written):
        return [Message("input (user)", "user", [written])] if written else []
    return read_items([items] if isinstance(items, dict) else body.items("input"), "input", reading)


def _are_messages(written: object) -> bool:
    """Tells messages that were logged as JSON in a string from a user's text that happens to be JSON."""
    items = parsed(written)
    if isinstance(items, str) and _OPENS_AS_MESSAGES.match(items):
        raise BadRow("its messages are text that is no whole JSON, as when a logger cuts it short")
    return isinstance(items, list) and any(isinstance(item, dict) and Fields(item, "").has("role") for item in items)


def _listed(entries: list[Any], name: str, reading: Reading) -> list[Message]:
    return [each for index, entry in enumerate(entries) for each in read_messages(entry, f"{name}[{index}]", reading)]


def _template_inputs(body: Fields) -> Record:
    if not body.has("chat_template_kwargs", "reasoning_effort", "documents", *_GROUPS_OF_SETTINGS):
        return {}
    inputs = dict(body.inner("chat_template_kwargs").record)
    effort = body.text("reasoning_effort") or _setting(body, "reasoning", "effort")
    effort = _setting(body, "output_config", "effort") or effort
    if _setting(body, "thinking", "type") == "disabled":
        effort = "none"
    _setting(body, "text", "format")  # a grammar for the answer, in the Responses API
    if effort:
        inputs = {"enable_thinking": effort != "none"} | inputs | {"reasoning_effort": effort}
    if documents := body.items("documents"):
        inputs["documents"] = documents
    return inputs


def _setting(body: Fields, name: str, key: str) -> str:
    """Returns one word of a group of settings. What is no group stays untaken, and so is named in a warning."""
    if not body.has(name) or not isinstance(parsed(Fields(body.record, body.name).take(name)), dict):
        return ""
    word = body.inner(name).take(key)
    return word if isinstance(word, str) else ""
