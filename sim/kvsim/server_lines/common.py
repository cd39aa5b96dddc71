"""The rules for flags that mean the same to every engine."""

from kvsim.config.settings import SETTINGS
from kvsim.server_lines.launch import Flag, Launch, Rule, unmodelled
from kvsim_base.notes import Note
from kvsim_base.options import switch, text


def _model(launch: Launch, flag: Flag) -> None:
    launch.set("model", flag, launch.path(flag.read(text)))


def _kv_dtype(launch: Launch, flag: Flag) -> None:
    name = flag.read(text)
    try:
        launch.settings["kv_dtype"] = SETTINGS["kv_dtype"].parse(name)
    except ValueError:
        launch.warn(flag, "KV of this type, and counts 16 bits (see --kv-dtype)")


def _quantization(launch: Launch, flag: Flag) -> None:
    """Beside a checkpoint that is quantized already, the flag only repeats that or picks its kernels."""
    is_unstated = any(model.quantization == "none" for model in launch.values("model"))
    if is_unstated and str(flag.value).lower() != "none":
        launch.warn(flag, "quantization that the model's config.json does not state")


def _eager(launch: Launch, flag: Flag) -> None:
    if flag.read(switch):
        launch.set("max_cudagraph_capture_size", flag, 0)


def spread(launch: Launch, flag: Flag, setting: str, count: int) -> None:
    """Sets how many ranks or replicas the server spreads its requests over."""
    launch.set(setting, flag, count)
    if count > 1:
        launch.notes.append(Note("Requests are spread by --router, not by the engine's own balancer."))


HARMLESS = (
    "--host --port --api-key --ssl-* --served-model-name --download-dir --trust-remote-code "
    "--tool-call-parser --reasoning-parser --otlp-traces-endpoint"
)
"""Where a server listens and keeps its files, what it logs, and how it words an answer that it has made."""
MODEL = Rule(_model, "model")
KV_DTYPE = Rule(_kv_dtype, "kv_dtype")
IDLE_SWITCH = Rule(lambda launch, flag: launch.ignored.append(flag.name), values=0)  # so a model may follow it
PIPELINE_PARALLEL = unmodelled("pipeline parallelism", unless="1")
CONTEXT_PARALLEL = unmodelled("context parallelism", unless="1")
QUANTIZATION = Rule(_quantization)
DTYPE = unmodelled("32-bit weights and KV", unless="auto half float16 bfloat16")
CONFIG_OVERRIDES = unmodelled("overrides of the model's config; pass the changed config.json as --model", unless="{}")
WEIGHT_OFFLOAD = unmodelled("weights in host memory", unless="0 0.0")
EAGER = Rule(_eager, "max_cudagraph_capture_size", values=0)
LORA = unmodelled("LoRA adapters, which share no blocks with one another", values=None)
QUEUE_LIMIT = unmodelled("a queue that turns requests away")
