"""Short ways from a formula and a table to coded columns."""

from nept_gam.data import learn_schema, read_table
from nept_gam.formula import parse_formula


def learn(text, data, weights=None, missing="drop"):
    table = read_table(data)
    formula = parse_formula(text, table.names, ())
    expressions = [part for term in formula.parametric for part in term]
    return learn_schema(
        table, expressions, response=formula.response, weights=weights, missing=missing
    )


def learn_one(term, **columns):
    """The variable of one term, its training values, and a function that codes new columns."""
    count = len(next(iter(columns.values())))
    schema, frame = learn(f"y ~ {term}", {"y": range(count), **columns})
    key = list(schema.variables)[-1]

    def encode(**new):
        return schema.encode(read_table(new), [key]).columns[key]

    return schema.variables[key], frame.columns[key], encode
