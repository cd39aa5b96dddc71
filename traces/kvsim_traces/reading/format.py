"""What a trace format provides: a row type, the marks that tell it from others, and what to do with a row."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, cast

from kvsim_base.errors import InputError
from kvsim_base.sources import Source
from kvsim_traces.reading.attribute_reader import AttributeReader
from kvsim_traces.reading.ledger import Ledger
from kvsim_traces.reading.options import ReadOptions
from kvsim_traces.reading.records import Records, records_of
from kvsim_traces.reading.rows import R, Record, Row, fields_in, to_row
from kvsim_traces.reading.time_fields import named_time_unit
from kvsim_traces.reading.user_columns import InnerColumns, check_fields, own_field
from kvsim_traces.wording import Wording

HAS_IDS = "--assume-prefix is for traces without ids, and this one shows its own sharing; leave it out"


class Format(Generic[R]):
    """Reads all files of one trace. The first line of a subclass's docstring is shown by `kvsim list`."""

    row_type: ClassVar[type[Row]]
    marks: ClassVar[set[str]]
    """The fields by which it is recognised."""
    attribute_keys: ClassVar[dict[str, str]] = {}
    """Keys that name an attribute in this format alone, each with that attribute."""

    time_unit = "s"
    """The unit of its times, unless their field's name states one."""
    names_its_unit = False
    id_tokens: int | None = None
    """What an id stands for, unless a row, the user or the lengths say otherwise."""
    id_scope = "global"
    own_clocks = False
    """Whether each conversation counts time from its own start."""
    start_rate = 1.0
    turns_are_ambiguous = False
    may_lack_ids = False
    derives_history = False
    """Whether it does by itself what --assume-history asks for."""
    reads_subfolders: ClassVar[bool] = False
    nests_requests: ClassVar[bool] = False
    """Whether a record may hold many requests. The format then looks for the user's columns in each."""
    is_slow: ClassVar[bool] = False
    """Whether reading it takes long enough to show progress."""

    skip: Callable[[int, int, str], None]
    """Takes the file, the line and the cause of a bad request. It raises unless bad rows are skipped."""

    def __init__(self, options: ReadOptions, sample: Record) -> None:
        if options.assume_prefix and not self.may_lack_ids:
            raise InputError(HAS_IDS)
        check_fields(options.columns or (), self.row_type)
        if unit := named_time_unit(sample, self.row_type, options.columns):
            self.time_unit, self.names_its_unit = unit, True
        self.options = options
        self.sample = sample
        self.ledger = Ledger(options.id_scope or self.id_scope)
        self.attributes = AttributeReader(self.ledger, self.attribute_keys, options.columns or ())
        """Is given every record. A format that finds a request nested in a record hands it that part too."""
        self.inner_columns = InnerColumns(options.columns or {}, self.row_type)
        self.struck_rows: list[int] = []
        """The ledger's rows that proved bad after they were entered."""
        self.assumptions: list[str] = []
        self.hints: dict[str, str] = {}
        self.holds_answers = False
        self.wording: Wording | None = None

    @classmethod
    def recognises(cls, sample: Record) -> bool:
        """Tells whether a file is in this format, from the keys of its first records."""
        return cls.marks <= fields_in(sample, cls.row_type)

    @classmethod
    def claims(cls, sources: list[Source], samples: list[Record]) -> bool:
        """Tells whether these files together are in this format, where their first records may not each show it."""
        return False

    @classmethod
    def is_preferred(cls, options: ReadOptions) -> bool:
        """Tells whether these options ask for it, so that it goes before the other formats that recognise a file."""
        return False

    def names_column(self, field: str) -> bool:
        """Tells whether --columns names this field of the row type, in any of its spellings."""
        return any(own_field(name, self.row_type) == field for name in self.options.columns or ())

    def prepare(self, sources: list[Source]) -> list[Source]:
        """Reads any side files, and returns the files that hold requests."""
        return sources

    def records(self, source: Source) -> Records:
        return records_of(source, self.row_type, self.options.columns, self.attributes.names_attribute)

    def take(self, record: object) -> None:
        """Enters one of `records` with its attributes, or raises BadRow."""
        first_row = len(self.ledger.tip)
        if isinstance(record, self.row_type):
            self.add(record)  # type: ignore[arg-type]
            if record.ATTRIBUTE_KEYS:
                self.attributes.read_decoded(record, first_row)
        else:
            self.add(cast(R, to_row(record, self.row_type)))
            self.attributes.read(cast(Record, record), first_row)

    def add(self, row: R) -> None:
        """Enters a row's requests in the ledger, or raises BadRow."""
        raise NotImplementedError

    def finish(self) -> None:
        """Settles what takes all rows to decide."""


AnyFormat = Format[Any]
