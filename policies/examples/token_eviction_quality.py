"""What token eviction costs a real model, beside a plain recent window. Needs the extra `text`, and torch.

python token_eviction_quality.py [MODEL [TEXT_FILE]]
"""

import math
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers

from kvsim.token_eviction import TokenEvictor

BLOCK_SIZE = 16
METHODS: dict[str, dict[str, Any]] = {
    "no eviction": {"max": 1 << 20},
    "recent window": {},
    "sum": {"aggregation": "sum"},
    "norm_sum": {},
    "norm_sum, KVCrush 1": {"kvcrush": 1},
    "adaptive_rkv": {"aggregation": "adaptive_rkv"},
}


@torch.inference_mode()
def measure(model: Any, ids: torch.Tensor, prompt_tokens: int, **sizes: Any) -> dict[str, tuple[float, float]]:
    """For each method: the perplexity of the text after the prompt, and the full attention's mass on kept tokens."""
    full = np.array([layer[0].mean(0).numpy() for layer in model(ids[None], output_attentions=True).attentions])
    results = {}
    for name, options in METHODS.items():
        evictor = TokenEvictor(prompt_tokens, block_size=BLOCK_SIZE, **(sizes | options))
        kept: list[list[int]] = [[] for _ in full]
        cache: Any = transformers.DynamicCache()
        losses, masses = [], []
        for step in [range(prompt_tokens), *(range(at, at + 1) for at in range(prompt_tokens, len(ids) - 1))]:
            positions = torch.tensor([step])  # they keep counting through evictions
            out = model(ids[positions], position_ids=positions, cache=cache, output_attentions=True)
            kept = [[*tokens, *step] for tokens in kept]
            losses.append(-out.logits[0, -1].log_softmax(0)[ids[step.stop]].item())
            masses += [layer[step[-1], tokens].sum() for layer, tokens in zip(full, kept, strict=True)]
            # Ties go to the oldest block, so scores that are all zero make a plain window.
            evictor.observe(
                [torch.zeros_like(layer[0]) if name == "recent window" else layer[0] for layer in out.attentions]
            )
            for index, blocks in enumerate(evictor.evict([layer.keys[0] for layer in cache.layers])):
                if blocks:
                    stay = [place for place in range(len(kept[index])) if place // BLOCK_SIZE not in blocks]
                    layer = cache.layers[index]
                    layer.keys, layer.values = layer.keys[:, :, stay], layer.values[:, :, stay]
                    kept[index] = [kept[index][place] for place in stay]
        results[name] = math.exp(np.mean(losses)), float(np.mean(masses))
    return results


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct", text_file: str = "") -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
    text = Path(text_file).read_text() if text_file else topics["specialnames"]  # a chapter of Python's manual
    ids = transformers.AutoTokenizer.from_pretrained(name)(text[:20_000], return_tensors="pt").input_ids[0, :768]
    results = measure(model, ids, len(ids) // 2, start=16, recent=48, max=192)
    print(f"{'method':22}{'perplexity':>11}{'against window':>16}{'attention kept':>16}")
    for method, (perplexity, mass) in results.items():
        print(f"{method:22}{perplexity:11.2f}{perplexity / results['recent window'][0] - 1:+16.1%}{mass:16.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
