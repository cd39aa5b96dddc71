from kvsim_base.keys import squash
from kvsim_traces.formats.table import Table
from kvsim_traces.reading.rows import Record


class Mooncake(Table):
    """Mooncake, and look-alikes from AIPerf, Dynamo and others: lengths, times in ms, an id for each 512 tokens."""

    time_unit = "ms"
    id_tokens = 512
    id_scope = "file"  # each file is numbered from 0

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        keys = set(map(squash, sample))
        return "inputlength" in keys or ("inputtokens" in keys and bool(keys & {"hashids", "createdtime", "delayms"}))
