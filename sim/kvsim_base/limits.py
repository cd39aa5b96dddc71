"""Limits on input, well above real use, so that a wrong or hostile file is refused quickly."""

MAX_LINE_BYTES = 256 << 20
MAX_DOCUMENT_BYTES = 2 << 30  # a file that is read whole: one JSON value, a table, or standard input
MAX_FILE_BYTES = 64 << 30  # decompressed
MAX_EXPANSION = 900  # decompressed over compressed size, once past MAX_LINE_BYTES; real traces stay under 100
MAX_NESTING = 64
