"""One file an area, each with a list `ROWS`. Every file here is found by itself."""

import importlib
import pkgutil

from ..row import Row


def rows() -> list[Row]:
    names = (f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__))
    return [row for name in names for row in importlib.import_module(name).ROWS]
