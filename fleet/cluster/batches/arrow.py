"""Results as an Arrow table or a Parquet file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fleet.core.errors import FleetError
from fleet.core.messages import Json
from fleet.core.results import as_text

ITEM_COLUMNS = {
    "index": "int64",
    "input": "string",
    "ok": "bool",
    "status": "string",
    "output": None,
    "error": "string",
    "cost": "float64",
    "run_id": "string",
}


def pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise FleetError("Arrow and Parquet need pyarrow. Run `pip install 'fleet-agents[arrow]'`.") from None
    return pyarrow


def table_of(records: Iterable[Json], types: Mapping[str, str | None]) -> Any:
    """The columns in `types`, or without any, those of the first record. A missing type is read from the values."""
    arrow, columns = pyarrow(), {name: list[Any]() for name in types}
    for record in records:
        columns = columns or {name: [] for name in record}
        for name, values in columns.items():
            values.append(record.get(name))
    return arrow.table({name: _column(arrow, values, types.get(name)) for name, values in columns.items()})


def _column(arrow: Any, values: list[Any], kind: str | None) -> Any:
    """Values that share no type that Parquet has become text, as JSON."""
    if kind:
        return arrow.array(values, arrow.type_for_alias(kind))
    if {isinstance(value, str) for value in values if value is not None} == {False}:
        with contextlib.suppress(arrow.ArrowException, OverflowError):
            if "struct<>" not in str((column := arrow.array(values)).type):
                return column
    return arrow.array([None if value is None else as_text(value) for value in values], arrow.string())


def write_parquet(table: Any, path: str | os.PathLike[str]) -> None:
    """An earlier file is replaced only by a whole one."""
    target = Path(path).expanduser()
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            pyarrow().parquet.write_table(table, file)
        draft.replace(target)
    except OSError as error:
        raise FleetError(f"Cannot write {target}: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()
