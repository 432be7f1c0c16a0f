"""Parametric terms: treatment coding as formulaic chooses it, on centred and scaled numbers.

A term spans a sum of *atoms*. An atom is the product of all the term's numeric variables and some
of its factors, each without its first level. A term keeps the atoms that no earlier term has, and
merges them into *pieces*, in which a factor may have all its levels.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from nept_gam.backends import Array, Backend, Rows, scans
from nept_gam.data import Variable
from nept_gam.data.missing import flagged
from nept_gam.data.variable import flags_of
from nept_gam.design.near_sums import near_sums
from nept_gam.errors import FormulaError, warn
from nept_gam.formula import Expression

MAX_CELLS = 200_000  # of one term; each is a column of R
# With n rows missing, their value is drawn toward the average as if by this / n more rows at it.
# That takes four fifths from one row's, half from two rows', and 1% from twenty's.
_SHRINKAGE = 4.0

_Atom: TypeAlias = frozenset[str]
_Entries: TypeAlias = list[tuple[np.ndarray, np.ndarray, Any]]  # rows, columns and values
_Piece: TypeAlias = tuple[str, ...]
"""For each variable of a term: "full", "reduced" (without its first level) or "absent"."""


@dataclass(frozen=True, eq=False)
class ParametricTerm:
    """R has a column for each cell of the factors and each product of the numeric columns."""

    label: str
    keys: tuple[str, ...]
    names: tuple[str, ...]
    sizes: tuple[int, ...]  # each variable's levels or columns
    centres: tuple[np.ndarray | None, ...]  # None for a factor
    scales: tuple[np.ndarray | None, ...]
    pieces: tuple[_Piece, ...]
    # (x, w, centre of w, b): x is nearly a sum of earlier variables, so b (w - centre) is taken out
    removed: tuple[tuple[str, str, float, float], ...] = ()
    # Each factor that may be missing has one more cell, which is the mean of its levels' cells.
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)
    shares: dict[str, np.ndarray] = field(default_factory=dict)
    # In the term of a flag alone: the rows that its penalty is worth, and each entry of that.
    prior: tuple[float, ...] = ()

    def rows(
        self,
        columns: Sequence[Array],
        count: int,
        backend: Backend,
        others: Mapping[str, Array] | None = None,
    ) -> Rows:
        """R for `count` rows, from a device column for each of `keys`.

        `others` holds any flags, and the variables in `removed`, or else those are centred.
        """
        numbers, cell, cells = None, None, 1
        parts = zip(self.keys, columns, self.sizes, self.centres, self.scales, strict=True)
        for key, column, size, centre, scale in parts:
            if centre is None or scale is None:
                if (marks := flagged(self.flags.get(key, ()), others or {})) is not None:
                    column = backend.xp.where(marks, size, column)
                size += key in self.shares
                cell, cells = column if cell is None else cell * size + column, cells * size
                continue
            values = _last_columns(column, size) - backend.constant(centre)
            for own, other, middle, amount in self.removed:
                if own == key and others is not None and other in others:
                    values -= amount * (others[other].reshape(count, 1) - middle)
            values /= backend.constant(scale)
            part = Rows.dense(values)
            numbers = part if numbers is None else backend.product(numbers, part)
        if numbers is None:
            numbers = Rows.dense(backend.xp.ones((count, 1)))
        return numbers if cell is None else numbers.spread(cell, cells)

    @cached_property
    def table(self) -> Any:
        """T, sparse, from the columns of R to the coefficients; None for the identity."""
        if not self.shares:
            return self._coding
        factors, numbers = [], 1
        for key, size, centre in zip(self.keys, self.sizes, self.centres, strict=True):
            if centre is None:
                average = [sparse.csr_array(self.shares[key][None])] if key in self.shares else []
                factors.append(sparse.vstack([sparse.eye_array(size), *average]))
            else:
                numbers *= size
        cells = sparse.csr_array(reduce(sparse.kron, [*factors, sparse.eye_array(numbers)]))
        cells.eliminate_zeros()
        return cells if self._coding is None else cells @ self._coding

    @property
    def _coding(self) -> Any:
        """As `table`, without the cells of missing factors."""
        if len(self.sizes) <= 1 and self.pieces == (("full",) * len(self.sizes),):
            return None
        order = sorted(range(len(self.sizes)), key=lambda axis: self.centres[axis] is not None)
        cells = np.arange(math.prod(self.sizes)).reshape([self.sizes[axis] for axis in order])
        cells = cells.transpose(np.argsort(order))
        entries: _Entries = [
            (cells[tuple(slice(int(coding == "reduced"), None) for coding in piece)], places, 1.0)
            for piece, places in self.places(0)
        ]
        return _assemble(entries, (cells.size, len(self.names)))

    def places(self, first: int) -> Iterator[tuple[_Piece, np.ndarray]]:
        """Each piece with its coefficients' positions from `first`, an axis for each variable."""
        for piece in self.pieces:
            shape = [
                1 if coding == "absent" else size - (coding == "reduced")
                for coding, size in zip(piece, self.sizes, strict=True)
            ]
            yield piece, np.arange(first, first + math.prod(shape)).reshape(shape, order="F")
            first += math.prod(shape)


@dataclass(frozen=True, eq=False)
class Parametric:
    """The terms that are no effects, with the intercept first if there is one."""

    terms: tuple[ParametricTerm, ...]

    @classmethod
    def learn(
        cls,
        terms: Sequence[Sequence[Expression]],
        intercept: bool,
        variables: Mapping[str, Variable],
        columns: Mapping[str, np.ndarray],
        row_count: int = 0,
        has_baseline: bool = False,
        titles: Mapping[frozenset[Expression], str] | None = None,
    ) -> "Parametric":
        """`row_count` is needed only for the term of a flag.

        With a baseline, factors are coded as beside an intercept, but there is none.
        """
        all_terms = [(), *terms] if intercept and not has_baseline else list(terms)
        spanned: set[_Atom] = {frozenset()} if has_baseline else set()
        pieces = [_code(term, variables, spanned) for term in all_terms]
        spanned -= {frozenset()} if has_baseline else set()  # nothing could take up a centre
        keys = dict.fromkeys(part.key for term in terms for part in term)
        standards = {
            key: _standardise(
                _last_columns(columns[key], _size(variables[key])),
                all(a - {key} in spanned for a in spanned if key in a),
            )
            for key in keys
            if variables[key].levels is None and not variables[key].is_flag
        }
        centres = {
            key: float(own[0]) for key, (own, _) in standards.items() if columns[key].ndim == 1
        }
        standards |= {key: (np.zeros(1), np.ones(1)) for key in keys if variables[key].is_flag}
        removed = []
        for key, amounts, spread in near_sums(centres, variables, columns, spanned):
            standards[key] = standards[key][0], np.array([_power_of_two(spread)])
            removed += [(key, other, centres[other], amount) for other, amount in amounts.items()]
        pairs = zip(all_terms, pieces, strict=True)
        made = (_term(t, coded, variables, standards, removed, titles or {}) for t, coded in pairs)
        return cls(tuple(_with_prior(term, variables, columns, row_count) for term in made))

    @cached_property
    def to_user(self) -> Any:
        """The sparse matrix that takes internal coefficients to the user's."""
        matrix = self._shift(-1.0)
        for step in self._substitutions(-1.0):
            matrix = matrix @ step
        matrix.data /= np.repeat(self._scales, np.diff(matrix.indptr))
        return matrix

    @cached_property
    def to_internal(self) -> Any:
        """The inverse of `to_user`. The user's model matrix is the internal one times this."""
        matrix = self._shift(1.0)
        for step in self._substitutions(1.0):
            matrix = step @ matrix
        matrix.data *= self._scales[matrix.indices]
        return matrix

    @cached_property
    def _size(self) -> int:
        return sum(len(term.names) for term in self.terms)

    @cached_property
    def _pieces(self) -> list[tuple[ParametricTerm, _Piece, np.ndarray]]:
        firsts = itertools.accumulate((len(term.names) for term in self.terms), initial=0)
        pairs = zip(self.terms, firsts, strict=False)
        return [(term, *placed) for term, first in pairs for placed in term.places(first)]

    @cached_property
    def _scales(self) -> np.ndarray:
        scales = np.ones(self._size)
        for term, _, places in self._pieces:
            for axis, scale in enumerate(term.scales):
                if scale is not None:
                    scales[places] *= _along(scale, axis, places.ndim)
        return scales

    @cached_property
    def _atom_places(self) -> dict[_Atom, np.ndarray]:
        return dict(pair for placed in self._pieces for pair in _atoms(*placed))

    @cached_property
    def stand_ins(self) -> dict[str, float]:
        """The centres of variables that are taken out of others. In one term alone they cancel."""
        return {other: centre for term in self.terms for _, other, centre, _ in term.removed}

    def _substitutions(self, sign: float) -> Iterator[Any]:
        """For each x with a part removed, last first: I + sign · Σ b_w D_xw, in standardised units.

        D_xw takes an atom that holds x to the same with w in its place.
        """
        removed = dict.fromkeys(each for term in self.terms for each in term.removed)
        scales = {
            key: scale[0]
            for term in self.terms
            for key, scale in zip(term.keys, term.scales, strict=True)
            if scale is not None
        }
        atoms, diagonal = self._atom_places, np.arange(self._size)
        for key in [key for key in scales if any(key == each[0] for each in removed)][::-1]:
            entries: _Entries = [(diagonal, diagonal, 1.0)]
            for _, other, _, amount in (each for each in removed if each[0] == key):
                value = sign * amount * scales[other] / scales[key]
                entries += [
                    (atoms[atom - {key} | {other}].ravel(), places.ravel(), value)
                    for atom, places in atoms.items()
                    if key in atom
                ]
            step = _assemble(entries, (self._size, self._size))
            yield self._recode(1.0) @ step @ self._recode(-1.0)

    def _shift(self, sign: float) -> Any:
        """Π (I + sign · c_x D_x), where D_x takes an atom that holds x to the same without it."""
        atoms = self._atom_places
        shifts: dict[str, np.ndarray] = {}
        for term in self.terms:
            for key, centre, scale in zip(term.keys, term.centres, term.scales, strict=True):
                if centre is not None and scale is not None and centre.any():
                    shifts[key] = sign * centre / scale
        entries = [entry for atom in atoms for entry in _lowered(atom, atoms, shifts)]
        shape, diagonal = (self._size, self._size), np.arange(self._size)
        identity: _Entries = [(diagonal, diagonal, 1.0)]
        if not entries or not any(_full_factors(term, piece) for term, piece, _ in self._pieces):
            return _assemble(identity + entries, shape)
        lowering = self._recode(1.0) @ (_assemble(entries, shape) @ self._recode(-1.0))
        return _assemble(identity, shape) + lowering

    def _recode(self, sign: float) -> Any:
        """Coefficients of pieces to those of atoms, or back if `sign` is 1.

        Along a full factor, the atoms have the first level's and the differences from it.
        """
        shape, diagonal = (self._size, self._size), np.arange(self._size)
        entries: _Entries = [(diagonal, diagonal, 1.0)]
        for term, piece, places in self._pieces:
            for axes in _subsets(_full_factors(term, piece)):
                rest = tuple(slice(int(axis in axes), None) for axis in range(places.ndim))
                first = tuple(slice(1 if axis in axes else None) for axis in range(places.ndim))
                entries.append((places[rest], places[first], sign ** len(axes)))
        return _assemble(entries, shape)


def _code(
    term: Sequence[Expression], variables: Mapping[str, Variable], spanned: set[_Atom]
) -> tuple[_Piece, ...]:
    """The term's pieces. Its atoms are added to `spanned`."""
    keys = [part.key for part in term]
    if (cells := math.prod(_size(variables[key]) for key in keys)) > MAX_CELLS:
        raise FormulaError(
            f"{':'.join(part.name for part in term)} has {cells:,} combinations of levels, over "
            f"the limit of {MAX_CELLS:,}. Merge levels, or use a factor with fewer."
        )
    choices = [("reduced", "absent") if variables[key].levels else ("full",) for key in keys]
    pieces: list[_Piece] = []
    for piece in sorted(itertools.product(*choices), key=lambda piece: -piece.count("absent")):
        atom = frozenset(key for key, coding in zip(keys, piece, strict=True) if coding != "absent")
        if atom not in spanned:
            spanned.add(atom)
            _absorb(piece, pieces)
    return tuple(pieces)


def _absorb(piece: _Piece, pieces: list[_Piece]) -> None:
    """Add a piece. It takes in one that only lacks a reduced factor, which then becomes full."""
    for other in pieces:
        differing = [axis for axis, coding in enumerate(piece) if coding != other[axis]]
        axis = differing[0]
        if len(differing) == 1 and (piece[axis], other[axis]) == ("reduced", "absent"):
            pieces.remove(other)
            _absorb((*piece[:axis], "full", *piece[axis + 1 :]), pieces)
            return
    pieces.append(piece)


def _size(variable: Variable) -> int:
    return len(variable.levels) if variable.levels else variable.width - variable.leads_with_place


def _last_columns(column: Array, count: int) -> Array:
    return (column[:, None] if column.ndim == 1 else column)[:, -count:]


def _standardise(column: np.ndarray, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    """A centre and a scale for each column. Scales are powers of two, which round nothing."""
    centres, scales = [], []
    for x in column.T:
        low, high = scans.ends(x)
        centre = min(max(scans.average(x), low), high) if centred else 0.0
        peak = max(high - centre, centre - low)
        spread = peak * _root_mean_square(x, centre, peak) if peak > 0 else 1.0
        centres.append(centre)
        scales.append(_power_of_two(spread))
    return np.array(centres), np.array(scales)


def _root_mean_square(x: Array, centre: float, unit: float) -> float:
    return math.sqrt(scans.total(lambda some: ((some - centre) / unit) ** 2, x) / len(x))


def _power_of_two(value: float) -> float:
    return 2.0 ** round(math.log2(value))


def _term(
    term: Sequence[Expression],
    pieces: tuple[_Piece, ...],
    variables: Mapping[str, Variable],
    standards: Mapping[str, tuple[np.ndarray, np.ndarray]],
    removed: Sequence[tuple[str, str, float, float]],
    titles: Mapping[frozenset[Expression], str],
) -> ParametricTerm:
    keys, title = tuple(part.key for part in term), titles.get(frozenset(term), "")
    shown = ["" if title else titles.get(frozenset([part]), part.name) for part in term]
    names, joint = [], "" if title else ":"
    for piece in pieces:
        parts = [
            _column_names(name, variables[key], coding)
            for name, key, coding in zip(shown, keys, piece, strict=True)
            if coding != "absent"
        ]
        # The first variable runs fastest.
        cells = itertools.product(*parts[::-1])
        names += [title + joint.join(cell[::-1]) or "Intercept" for cell in cells]
    label = title or ":".join(shown) or "Intercept"
    if not names and not variables.keys() & flags_of(keys, variables):
        warn(
            f"{label} has no coefficients: a factor in it has only one level in the rows used, "
            "so it cannot be told apart from the other terms. Remove it from the formula."
        )
    centres = tuple(standards[key][0] if key in standards else None for key in keys)
    scales = tuple(standards[key][1] if key in standards else None for key in keys)
    sizes = tuple(_size(variables[key]) for key in keys)
    own = tuple(each for each in removed if each[0] in keys)
    factors = {key: variables[key] for key in keys if variables[key].levels}
    shares = {key: each.average for key, each in factors.items() if each.average is not None}
    flags = {key: variables[key].flags for key in shares}
    return ParametricTerm(
        label, keys, tuple(names), sizes, centres, scales, pieces, own, flags, shares
    )


def _with_prior(
    term: ParametricTerm,
    variables: Mapping[str, Variable],
    columns: Mapping[str, np.ndarray],
    row_count: int,
) -> ParametricTerm:
    """A flag comes first in its term, and any `by` after it."""
    if not term.keys or not (flag := variables[term.keys[0]]).is_flag:
        return term
    assert flag.average is not None
    entry, scale = 1.0, term.scales[-1]
    if len(term.keys) > 1 and scale is not None:
        entry = _root_mean_square(columns[term.keys[-1]], 0.0, scale.item()) ** 2 or 1.0
    each = max(float(flag.average[0]) * row_count / len(term.names), 1.0)
    return replace(term, prior=(_SHRINKAGE / each, entry))


def _column_names(name: str, variable: Variable, coding: str) -> list[str]:
    if variable.levels is None:
        size = _size(variable)
        return [f"{name}[{j + 1}]" for j in range(size)] if size > 1 else [name]
    if coding == "full":
        return [f"{name}[{level}]" for level in variable.levels]
    return [f"{name}[T.{level}]" for level in variable.levels[1:]]


def _full_factors(term: ParametricTerm, piece: _Piece) -> list[int]:
    return [i for i, coding in enumerate(piece) if coding == "full" and term.centres[i] is None]


def _atoms(
    term: ParametricTerm, piece: _Piece, places: np.ndarray
) -> Iterator[tuple[_Atom, np.ndarray]]:
    """The piece's atoms and their positions, with an axis for each key in sorted order."""
    full = _full_factors(term, piece)
    for without in [(), *_subsets(full)]:
        axes = [i for i, coding in enumerate(piece) if coding != "absent" and i not in without]
        index = [slice(int(i in full), None) if i in axes else 0 for i in range(len(piece))]
        keys = [term.keys[axis] for axis in axes]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        yield frozenset(keys), np.asarray(places[tuple(index)]).transpose(order)


def _lowered(
    atom: _Atom, atoms: Mapping[_Atom, np.ndarray], shifts: Mapping[str, np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """What shifting the atom's numeric variables adds to the atoms below it."""
    keys, places = sorted(atom), atoms[atom]
    for axes in _subsets([axis for axis, key in enumerate(keys) if key in shifts]):
        lower = atoms[atom - {keys[axis] for axis in axes}]
        shape = [1 if axis in axes else size for axis, size in enumerate(places.shape)]
        values = math.prod(_along(shifts[keys[axis]], axis, places.ndim) for axis in axes)
        yield lower.reshape(shape), places, values


def _subsets(items: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """All but the empty one."""
    for count in range(1, len(items) + 1):
        yield from itertools.combinations(items, count)


def _along(vector: np.ndarray, axis: int, ndim: int) -> np.ndarray:
    return vector.reshape([-1 if other == axis else 1 for other in range(ndim)])


def _assemble(entries: _Entries, shape: tuple[int, int]) -> Any:
    if not entries:
        return sparse.csr_array(shape)
    blocks = []
    for entry in entries:
        block = np.empty((3, *np.broadcast(*entry).shape))
        block[0], block[1], block[2] = entry
        blocks.append(block.reshape(3, -1))
    rows, columns, values = np.concatenate(blocks, axis=1)
    rows, columns = rows.astype(np.int64), columns.astype(np.int64)
    return sparse.csr_array((values, (rows, columns)), shape=shape)
