"""A model's probability as a tree of sqlglot's, which quotes names and levels for each dialect."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np
from sqlglot import Dialect, exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.dialects.sqlite import SQLite

from .._data.spelling import MISSING, spelling
from .._data.tables import Encoding

Node = Any  # an expression
LARGEST_POWER = 500  # PostgreSQL refuses an exponential, or a sum of them, that leaves float64
LONGEST_SUM = 16  # terms between brackets, since parsers limit an expression's depth
LARGEST_EXACT = 2**53  # float64 cannot tell larger integers apart


class _Backticks(SQLite):
    """SQLite would take a misspelt name in double quotes for text, and so for zero."""

    class Tokenizer(SQLite.Tokenizer):
        IDENTIFIERS = ["`"]  # noqa: RUF012


def _number(value: float) -> Node:
    """With an exponent, or some databases would read a decimal of few digits."""
    digits = np.format_float_scientific(abs(float(value)), trim="-")
    literal = exp.Literal(this=digits, is_string=False)
    return exp.Neg(this=literal) if value < 0 else literal


def _text(value: str) -> str:
    if "\0" in value:
        raise ValueError(f"SQL cannot hold the null character in {value!r}.")
    return value


def _case(subject: Node, branches: Sequence[tuple[Node, Node]], default: Node = None) -> Node:
    ifs = [exp.If(this=when, true=then) for when, then in branches]
    return exp.Case(this=subject, ifs=ifs, default=default) if ifs else default


def _sum(terms: Sequence[Node]) -> Node:
    if len(terms) > LONGEST_SUM:
        step = -(-len(terms) // LONGEST_SUM)
        terms = [_sum(terms[start : start + step]) for start in range(0, len(terms), step)]
    return exp.Paren(this=reduce(lambda a, b: exp.Add(this=a, expression=b), terms))


def _over(numerator: Node, denominator: Node) -> Node:
    return exp.Div(this=numerator, expression=exp.Paren(this=denominator), typed=True)


class Writer:
    """Writes expressions on one table's columns."""

    def __init__(self, dialect: str, names: Sequence[str], encoding: Encoding) -> None:
        given = Dialect.get_or_raise(dialect)
        self.dialect = _Backticks() if isinstance(given, SQLite) else given
        self.names, self.encoding = names, encoding

    def _column(self, name: str) -> Node:
        return exp.column(exp.Identifier(this=_text(name), quoted=True))

    def _as_number(self, name: str) -> Node:
        if not isinstance(self.dialect, Postgres):
            return exp.cast(self._column(name), "double")
        text = exp.cast(self._column(name), "text")  # it will not cast a boolean
        truths = [(exp.Literal.string(str(each).lower()), _number(each)) for each in (True, False)]
        return _case(text, truths, exp.cast(text.copy(), "double"))

    def _amount(self, name: str, weight: float, if_missing: float | None) -> Node:
        """NaN is missing, as NULL is. Infinity gives NULL."""
        size = exp.Abs(this=self._as_number(name))
        is_finite = exp.LTE(this=size, expression=_number(sys.float_info.max))
        branches = [(is_finite, exp.Mul(this=_number(weight), expression=self._as_number(name)))]
        if if_missing is None:
            return _case(None, branches)
        is_infinite = exp.EQ(this=_over(_number(1), self._as_number(name)), expression=_number(0))
        return _case(None, [*branches, (is_infinite, exp.null())], _number(if_missing))

    def _level(self, name: str, weights: Mapping[Any, float]) -> tuple[Node, bool]:
        """Return a level's weight, or zero for an unseen one. Also say whether it may be NULL."""
        weights, if_missing = dict(weights), _number(weights.get(None, 0))
        weights.pop(None, None)
        if all(isinstance(x, int | float) and abs(x) <= LARGEST_EXACT for x in weights):
            branches = [(_number(level), _number(weight)) for level, weight in weights.items()]
            is_present = exp.LTE(
                this=exp.Abs(this=self._as_number(name)), expression=_number(sys.float_info.max)
            )
            found = _case(self._as_number(name), branches, _number(0))
            return _case(None, [(is_present, found)], if_missing), False
        by_spelling, exact = defaultdict(list), []
        folded: dict[str, Node] = dict.fromkeys(MISSING, if_missing)
        for level in weights:
            by_spelling[spelling(level)].append(level)
        for spelt, alike in by_spelling.items():
            for level in alike:
                text = level.decode(errors="replace") if isinstance(level, bytes) else str(level)
                key, weight = _text(text).strip(" ").lower(), _number(weights[level])
                if len(alike) > 1 or not text.isascii():  # databases fold other letters unalike
                    exact.append((exp.Literal.string(text), weight))
                for each in key, f"{spelt:f}" if isinstance(spelt, Decimal) else spelt:
                    folded[each] = exp.null() if len(alike) > 1 else weight
        column = exp.Coalesce(
            this=exp.cast(self._column(name), "text"), expressions=[exp.Literal.string("")]
        )
        branches = [(exp.Literal.string(key), weight.copy()) for key, weight in folded.items()]
        found = _case(exp.Lower(this=exp.Trim(this=column.copy())), branches, _number(0))
        found = _case(column, exact, found)
        if "" in by_spelling:  # which is then not the missing level
            is_null = exp.Is(this=self._column(name), expression=exp.null())
            found = _case(None, [(is_null, if_missing)], found)
        return found, len(by_spelling) < len(weights)

    def score(self, coef: np.ndarray, intercept: float, offset: str | None) -> tuple[Node, list]:
        """Return it, and those of its terms that may be NULL. An unseen level's weight is zero."""
        terms = [(exp.cast(_number(intercept), "double"), False)]
        for name, column in zip(self.names, self.encoding, strict=True):
            start, fill = column["start"], column["fill"]
            if levels := column["levels"]:
                weights = {level: coef[term] for level, term in levels.items()}
                terms += [self._level(name, weights)] if any(weights.values()) else []
            elif (own := coef[start : start + 1 + column["indicated"]]).any():
                if_missing = None if fill is None else own[0] * fill + own[1:].sum()
                terms.append((self._amount(name, own[0], if_missing), True))
        terms += [] if offset is None else [(self._amount(offset, 1, None), True)]
        return _sum([term for term, _ in terms]), [term.copy() for term, may in terms if may]

    def probability(self, table: np.ndarray, sign: int, offset: str | None, own: int | None) -> str:
        """Return 1 / (1 + the sum of exp(-sign * score)), or one output's share of their sigmoids.

        The table has a row for each score: its coefficients, and its intercept.
        """
        scores, nullable = zip(*(self.score(x[:-1], x[-1], offset) for x in table), strict=True)
        powers = []
        for score in scores:
            # Some databases' limits ignore NULL, so that is tested apart.
            limit, negated = _number(LARGEST_POWER), exp.Neg(this=score) if sign > 0 else score
            below = exp.Least(this=negated, expressions=[limit], ignore_nulls=self._ignores_nulls)
            within = exp.Greatest(
                this=below, expressions=[_number(-LARGEST_POWER)], ignore_nulls=self._ignores_nulls
            )
            powers.append(exp.Exp(this=within))
        if own is None:
            found = _over(_number(1), _sum([_number(1), *powers]))
        else:
            sigmoids = [_over(_number(1), _sum([_number(1), each])) for each in powers]
            found = _over(sigmoids[own].copy(), _sum(sigmoids))
        if self._ignores_nulls and (doubtful := [term for each in nullable for term in each]):
            is_known = exp.Not(this=exp.Is(this=_sum(doubtful), expression=exp.null()))
            found = _case(None, [(is_known, found)])
        return found.sql(self.dialect, copy=False)

    @property
    def _ignores_nulls(self) -> bool:
        return self.dialect.LEAST_GREATEST_IGNORES_NULLS
