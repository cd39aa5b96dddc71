"""Keeps users' text, such as the name of a trace or a policy, from acting as markup or as a formula."""

import re


def markdown_text(text: str) -> str:
    text = terminal_text(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*|\[\]~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)


def csv_cell(value: object) -> object:
    """Puts an apostrophe before text that starts like a formula, which a spreadsheet would otherwise run."""
    return "'" + value if isinstance(value, str) and re.match(r"[\t\r]|\s*[=+\-@]", value) else value


def terminal_text(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)
