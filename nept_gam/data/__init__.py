"""Data: types, levels and missing rows are settled here, once."""

from nept_gam.data.frame import Frame
from nept_gam.data.schema import RowCounts, Schema, learn_schema, weight_values
from nept_gam.data.table import DataTable, read_table
from nept_gam.data.variable import Variable

__all__ = [
    "DataTable",
    "Frame",
    "RowCounts",
    "Schema",
    "Variable",
    "learn_schema",
    "read_table",
    "weight_values",
]
