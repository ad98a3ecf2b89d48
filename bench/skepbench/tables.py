"""A directory of Hive text files, as each engine reads and writes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .harness import literal
from .peers import ask_duckdb, standard_literal

DUCKDB_TEXT = r"delim e'\x01', header false, quote '', escape '', nullstr '\N'"
CHDB_TEXT = (
    r"format_csv_delimiter = '\x01', format_csv_allow_double_quotes = 0,"
    " input_format_csv_empty_as_default = 0, input_format_csv_detect_header = 0,"
    " input_format_csv_trim_whitespaces = 0, format_custom_escaping_rule = 'Raw',"
    r" format_custom_field_delimiter = '\x01', engine_file_truncate_on_insert = 1"
)
CHDB_TYPES = {"int": "Int32", "bigint": "Int64", "string": "String", "date": "Date32"}


@dataclass(frozen=True)
class TextTable:
    directory: Path
    columns: Sequence[tuple[str, str]]
    """Names and Hive types."""
    separator: str = "\x01"

    def names(self) -> list[str]:
        return [name for name, _ in self.columns]

    def hive_columns(self) -> str:
        return ", ".join(f"`{name}` {kind}" for name, kind in self.columns)

    def duckdb(self) -> str:
        columns = ", ".join(f"'{name}': '{kind}'" for name, kind in self.columns)
        return (
            f"read_csv({standard_literal(self.directory / '*')}, columns = {{{columns}}},"
            f" delim = '{self.separator}', header = false, quote = '', escape = '',"
            r" nullstr = '\N', auto_detect = false, hive_partitioning = false)"
        )

    def chdb(self) -> str:
        columns = ", ".join(f"{name} Nullable({CHDB_TYPES[kind]})" for name, kind in self.columns)
        return f"file({literal(self.directory / '*')}, CSV, '{columns}')"

    def polars(self, pl: Any) -> Any:
        types = {"int": pl.Int32, "bigint": pl.Int64, "string": pl.String}
        return pl.scan_csv(
            self.directory / "*",
            schema={name: types[kind] for name, kind in self.columns},
            separator=self.separator,
            has_header=False,
            quote_char=None,
            null_values="\\N",
        )


POLARS_TEXT = {
    "separator": "\x01",
    "include_header": False,
    "quote_style": "never",
    "null_value": "\\N",
}


def lines_of(directory: Path) -> str:
    """DuckDB's view of all lines under `directory`, each with its file's name."""
    files = [standard_literal(path) for path in sorted(directory.rglob("*")) if path.is_file()]
    return (
        f"read_csv([{', '.join(files)}], columns = {{'line': 'text'}}, delim = e'\\x02',"
        " header = false, quote = '', escape = '', auto_detect = false, hive_partitioning = false,"
        " filename = true)"
    )


def fingerprint(directory: Path) -> object:
    """The number of lines under `directory` and the sum of their hashes, whatever their order."""
    return ask_duckdb(f"SELECT count(*), sum(hash(line)) FROM {lines_of(directory)}")
