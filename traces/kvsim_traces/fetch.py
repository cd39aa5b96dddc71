"""Downloads public traces from their publishers into the user's cache."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kvsim_base.errors import InputError, unknown
from kvsim_base.files import cache_folder
from kvsim_base.limits import MAX_FILE_BYTES
from kvsim_base.sources import Source

_CHUNK_BYTES = 1 << 18
_TIMEOUT_S = 30
_RETRIES = 2


@dataclass(frozen=True)
class PublicTrace:
    about: str
    licence: str
    folder_url: str
    files: dict[str, str | None]
    """Maps each file's name to its SHA-256, or to None where that is not known."""


def _mooncake(about: str, folder: str, file: str, sha256: str | None = None) -> PublicTrace:
    url = f"https://raw.githubusercontent.com/kvcache-ai/Mooncake/main/FAST25-release/{folder}"
    return PublicTrace(f"Mooncake (Qin et al.): {about}", "Apache-2.0", url, {file: sha256})


def _bailian(about: str, name: str) -> PublicTrace:
    url = "https://github.com/alibaba-edu/qwen-bailian-usagetraces-anon/raw/refs/heads/main"
    return PublicTrace(f"Qwen Bailian (Wang et al.): {about}", "Apache-2.0", url, {f"qwen_{name}_blksz_16.jsonl": None})


def _azure(about: str, name: str, sha256: str) -> PublicTrace:
    url = "https://raw.githubusercontent.com/Azure/AzurePublicDataset/master/data"
    files: dict[str, str | None] = {f"AzureLLMInferenceTrace_{name}.csv": sha256}
    return PublicTrace(f"Azure 2023 (Patel et al.): {about}, lengths only", "CC BY 4.0", url, files)


PUBLIC_TRACES = {
    "mooncake-conversation": _mooncake(
        "an hour of chat",
        "traces",
        "conversation_trace.jsonl",
        "b8cbb061a85206d729d91cdc2981f43c9e0d99209dce588d3af5f7934408b9df",
    ),
    "mooncake-synthetic": _mooncake(
        "mixed public data sets",
        "traces",
        "synthetic_trace.jsonl",
        "bd070915a98fc0ed264d7cfef2ce746002eb3076a695ec31ba2674c0111ec131",
    ),
    "mooncake-toolagent": _mooncake("tools and agents", "traces", "toolagent_trace.jsonl"),
    "mooncake-arxiv": _mooncake("the preprint's trace", "arxiv-trace", "mooncake_trace.jsonl"),
    "bailian-a": _bailian("trace A", "traceA"),
    "bailian-b": _bailian("trace B", "traceB"),
    "bailian-thinking": _bailian("reasoning", "thinking"),
    "bailian-coder": _bailian("coding", "coder"),
    "azure-code": _azure("code", "code", "54e9a6d2a4bd06ba1e060304b900abbc74cbea53de96506e60fe5bb4f2277fb6"),
    "azure-conversation": _azure("chat", "conv", "2f1e5b666d4e3055fdbba98598ce2ec307767b9064e03e2fa46676dbcc7d0bf8"),
    "ragpulse": PublicTrace(
        "RAGPulse: two weeks of a RAG service",
        "MIT",
        "https://raw.githubusercontent.com/flashserve/RAGPulse/main/data",
        {
            "0_trace.jsonl": "cd371571bef3320907147f8901729e37f412aafb067ec8eb153e2828e1801e65",
            "1_sys_prompt.jsonl": "e7bf9bc66493629fa279d67ffb9d6a44e4ec3a7ac60549f5c679319c54564f6d",
            "2_passages.jsonl": "8575941cab2eb1cae25e589b7fab3ccb6affc3809e4156b1dc6db40d9e65b891",
            "3_history.jsonl": "fdd9b1ca962c2b4d0f48785497007e20aa961442eb93cb1afbe3f23c383ae467",
            "4_user_input.jsonl": "5adeff33a44850f5a1c0892aaaf7000114d7ac24821d4238175abb92b77dd12d",
            "5_web_search.jsonl": "5e4cba4e2e449eb1a26c1c94aa57a59204f29c8ed0395da03cf0f43b7d75891c",
        },
    ),
}


def public_trace(name: str) -> PublicTrace:
    if name not in PUBLIC_TRACES:
        raise unknown("public trace", name, PUBLIC_TRACES)
    return PUBLIC_TRACES[name]


def fetch(name: str, mirror: str | None, progress: Callable[[float], None]) -> Path:
    """Downloads the files that are not yet in the cache and whole, and returns the path to pass to `load_trace`."""
    import pooch

    trace, folder = public_trace(name), cache_folder() / "traces" / name
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise InputError(f"--mirror {mirror}: expected the http:// or https:// address of a folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made ({error.strerror}); set KVSIM_CACHE to another folder") from None
    folder_url = (mirror or trace.folder_url).rstrip("/") + "/"
    store = pooch.Pooch(folder, folder_url, trace.files, retry_if_failed=_RETRIES)
    pooch.get_logger().setLevel("WARNING")
    for index, file in enumerate(trace.files):
        url, mend = folder_url + file, "try again, or pass --mirror"
        bar = _ProgressBar(lambda share: progress((index + share) / len(trace.files)))  # noqa: B023
        try:
            store.fetch(file, downloader=functools.partial(_download, bar))
        except _NotTheData as error:
            raise InputError(str(error)) from None
        except OSError as error:
            raise InputError(f"{url}: cannot be downloaded ({_root_cause(error)}); {mend}") from None
        except ValueError:
            raise InputError(f"{url}: its checksum is not the known one, so it was not kept; {mend}") from None
    return folder if len(trace.files) > 1 else folder / file


class _NotTheData(Exception):
    """The server sent something else, such as an error page. It is no ValueError, as pooch would then try again."""


class _ProgressBar:
    """Stands in for the tqdm bar that pooch expects, and stops a download that passes the limit on size."""

    def __init__(self, progress: Callable[[float], None]) -> None:
        self._progress = progress
        self._received_bytes = 0
        self.total = 0  # pooch sets it to the announced size

    def update(self, more_bytes: int) -> None:
        self._received_bytes += more_bytes
        if self._received_bytes > MAX_FILE_BYTES:
            raise OSError(f"it is larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        self._progress(min(self._received_bytes / self.total, 1) if self.total else 0)

    def reset(self) -> None:
        self._received_bytes = 0

    close = reset


def _download(bar: _ProgressBar, url: str, scratch: str, store: object) -> None:
    """Makes one attempt. Pooch then verifies the scratch file's checksum, and moves it into place."""
    import pooch

    bar.reset()
    Path(scratch).unlink()  # pooch made it for its owner alone, and a cache may be shared
    pooch.HTTPDownloader(progressbar=bar, chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_S)(url, scratch, store)
    try:
        Source(url, Path(scratch)).head()
    except InputError as error:
        raise _NotTheData(error) from None


def _root_cause(error: BaseException) -> str:
    """Returns the innermost message, which the HTTP libraries wrap in several long ones."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error).partition(" for url")[0]
