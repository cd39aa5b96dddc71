"""An explanation's JSON document as tables and sentences for people."""

import html
import json
from typing import NamedTuple

from kvsim.results.explanation.causes import CAUSES
from kvsim.results.text.captions import Document
from kvsim.results.text.escaping import terminal_text
from kvsim.results.text.grids import aligned
from kvsim.results.text.single_run import setup_lines
from kvsim.results.text.tables import notebook_table

_MOST_BREAKS = 5
_MOST_EVICTIONS = 12
_SIDES = {"before": "both before", "earlier": "request {0}", "later": "request {1}", "after": "both after"}


class Passage(NamedTuple):
    """A sentence, and perhaps a table under it whose first row is its header."""

    sentence: str
    cells: list[list[str]] | None = None
    is_prose: bool = False
    """Whether all its columns are text, and so flush left."""


def passages(document: Document, setup: str = "") -> list[Passage]:
    """Lays out the explanation of the whole trace. `setup` tells its simulation from others."""
    subject = f"Under {setup}, the trace" if setup else "The trace"
    return [*_misses(document, document["remedies"], subject), *_breaks(document)]


def _request_passages(document: Document) -> list[Passage]:
    one = document["request"]
    fate = " It can never fit the pool." if one["unservable"] else ""
    opening = Passage(f"Request {one['request']} {_arrival(one)}.{fate}")
    return [opening, *_misses(one, document["remedies"], "It"), _closest(one), *_evictions(one["evictions"])]


def break_sentence(one: Document, document: Document) -> str:
    share = one["recoverable_tokens"] / max(document["trace"]["prompt_tokens"], 1)
    earlier = " and ".join(f"{position:,}" for position in one["behind"])
    condition = f" That is with what comes before it, at token {earlier}, mended too." if earlier else ""
    return (
        f"{one['requests']:,} prompts part from an earlier one at {place_of(one['position'], one['field'])}, and then "
        f"agree again. Mending this would recover {one['recoverable_tokens']:,} tokens, {share:.1%} of all, in an "
        f"unlimited cache.{condition}"
    )


def as_text(document: Document) -> str:
    parts = ["\n".join(map(terminal_text, setup_lines(document)))]
    for sentence, cells, is_prose in _asked_for(document):
        parts += [terminal_text(sentence), *([aligned(cells, len(cells[0]) if is_prose else 1)] if cells else [])]
    return "\n\n".join(parts)


def as_html(document: Document) -> str:
    """Renders it for a notebook's cell."""
    parts = []
    for sentence, cells, _ in _asked_for(document):
        parts += [f"<p>{html.escape(sentence)}</p>", notebook_table(cells, []) if cells else ""]
    remarks = notebook_table([[]], [*setup_lines(document), *document["notes"]])
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}{remarks}</div>'


def _asked_for(document: Document) -> list[Passage]:
    return _request_passages(document) if "request" in document else passages(document)


def _misses(figures: Document, remedies: dict[str, str], subject: str) -> list[Passage]:
    prompt_tokens, hit_tokens, missed = figures["prompt_tokens"], figures["hit_tokens"], figures["missed_tokens"]
    rows = [("hit", hit_tokens), *((cause.title, missed[name]) for name, cause in CAUSES.items())]
    cells = [[title, f"{tokens:,}", f"{tokens / max(prompt_tokens, 1):.2%}"] for title, tokens in rows]
    ranked = sorted(filter(missed.get, missed), key=missed.get, reverse=True)
    sentence = f"{subject} hits {hit_tokens:,} of its {prompt_tokens:,} prompt tokens. The rest miss for these causes."
    advice = [["cause", "remedy"], *([CAUSES[name].title, remedies[name]] for name in ranked)]
    return [Passage(sentence, [["", "tokens", "share"], *cells]), Passage("What would win them back:", advice, True)]


def _breaks(document: Document) -> list[Passage]:
    breaks = document["breaks"]
    if not document["searched_for_breaks"]:
        return [Passage("Breaks, where prompts part and then agree again, show only in logs of token ids or text.")]
    if not breaks:
        return [Passage("There is no break: no prompts part and then agree again for long.")]
    shown = [
        Passage(f"Break {rank}. {break_sentence(one, document)}", _sides(one["text"], *one["example"]), True)
        for rank, one in enumerate(breaks[:_MOST_BREAKS], 1)
    ]
    return shown + _left_out(len(breaks) - _MOST_BREAKS, "smaller breaks")


def _closest(one: Document) -> Passage:
    if (other := one["closest"]) is None:
        return Passage("No earlier request opens as it does.")
    tokens = other["shared_tokens"]
    sentence = f"It comes closest to request {other['request']}, which {_arrival(other)}. They share {tokens:,} tokens"
    if other["parts"]:
        sentence += f", and part at {place_of(tokens, other['field'])}."
    else:
        sentence += f", which is all of {'this prompt' if tokens == one['prompt_tokens'] else 'that request'}."
    return Passage(sentence, _sides(other["text"], other["request"], one["request"]), True)


def _evictions(evictions: list[Document]) -> list[Passage]:
    if not evictions:
        return []
    cells = [["tokens", "tier", "layers", "at", "to make room for"]]
    for one in evictions[-_MOST_EVICTIONS:]:
        tokens = f"{one['start_token']:,} to {one['end_token'] - 1:,}"
        taker = "no single request" if one["for_request"] is None else f"request {one['for_request']}"
        cells.append([tokens, one["tier"], one["layers"], _time(one["time_ms"]), taker])
    earlier = _left_out(len(evictions) - _MOST_EVICTIONS, "earlier evictions")
    return [Passage("The blocks that it lost were last evicted so:", cells), *earlier]


def _sides(text: Document | None, earlier: int, later: int) -> list[list[str]] | None:
    """Quotes the text, so that its spaces and line breaks show."""
    if text is None:
        return None
    quoted = {
        title.format(earlier, later): json.dumps(text[side], ensure_ascii=False) for side, title in _SIDES.items()
    }
    return [["in", "text"], *map(list, quoted.items())]


def _left_out(count: int, what: str) -> list[Passage]:
    return [Passage(f"`kvsim explain --format json` also lists the {what}: {count:,}.")] if count > 0 else []


def place_of(position: int, field: str | None) -> str:
    return f"token {position:,}" + (f" in {field}" if field else "")


def _arrival(one: Document) -> str:
    place = "" if one["replica"] is None else f" on replica {one['replica']}"
    return f"arrives at {_time(one['arrival_ms'])}{place}"


def _time(ms: float) -> str:
    return f"{ms / 1000:,.3f} s"
