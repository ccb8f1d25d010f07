"""What it takes for pandas to keep integers exact."""

import importlib
from typing import Any


def to_pandas(table: object) -> Any:
    pandas, pyarrow = map(importlib.import_module, ["pandas", "pyarrow"])
    # By default a column with a null becomes floating point, which rounds times and addresses.
    exact = {pyarrow.int64(): pandas.Int64Dtype(), pyarrow.uint64(): pandas.UInt64Dtype()}
    return pyarrow.table(table).to_pandas(types_mapper=exact.get, integer_object_nulls=True)
