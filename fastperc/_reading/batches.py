"""Read the X of a `partial_fit`, by the columns that its stream began with."""

from typing import Any, NamedTuple

import numpy as np

from .._data.columns import Table
from .._data.frames import describe_features
from .._data.matrix import Matrix
from .._data.records import as_dicts, read_dicts
from .._data.survey import choose_encoding, may_need_encoding, survey
from .._data.tables import copied_numbers
from .._data.vocabulary import News, Vocabulary


class Batch(NamedTuple):
    """Some rows, and what they bring to a stream."""

    X: Any  # encoded in the vocabulary's slots if there is one, and else a matrix of numbers
    features: dict[str, Any]  # the fitted attributes that describe its columns, if those are known
    vocabulary: Vocabulary | None = None
    news: News | None = None

    @property
    def first_numbers(self) -> dict[int, float]:
        """See `News`."""
        return self.news.first_numbers if self.news else {}

    def commit(self) -> None:
        """Add its new terms to the vocabulary, now that they have been learnt."""
        if self.vocabulary and self.news:
            self.vocabulary.add(self.news)


def listed(X: Any, y: Any) -> Any:
    """Return y with a value for each row, if X is one dict and y its label."""
    return [y] if type(X) is dict and np.isscalar(y) else y


def read_batch(model: Any, X: Any, vocabulary: Vocabulary | None, backfills: bool) -> Batch:
    """Encode a raw table, and check any other X's names. The first batch decides which it is."""
    fitted, dicts = vars(model), as_dicts(X)
    features = {
        name: fitted[name] for name in ("feature_names_in_", "n_features_in_") if name in fitted
    }
    if not features:
        X, features, vocabulary = _first_batch(model, X, dicts)
    elif model.missing != "raise" and not (vocabulary and vocabulary.fills):
        raise ValueError(
            "missing was 'raise' for this model's first rows, which decide how all are read. To "
            "change it, begin again with a clone."
        )
    elif dicts and vocabulary:
        X = read_dicts(dicts, vocabulary.names)
    elif dicts:
        X = model._check_features(X)
    else:
        model._check_names(X)
    if vocabulary is None:
        return Batch(X, features)
    news = News(vocabulary.n_slots, model.max_levels, backfills)
    matrix: Matrix = vocabulary.read(X, news)
    vocabulary.warn_if_full(news)
    return Batch(matrix, features, vocabulary, news)


def _first_batch(model: Any, X: Any, dicts: Any) -> tuple[Any, dict[str, Any], Vocabulary | None]:
    options = model._table_options()
    if not (dicts or may_need_encoding(X, options)):
        return X, {}, None
    if dicts:
        X = read_dicts(dicts, names := list(dicts[0]))
        if not names or set(map(type, names)) != {str}:
            raise ValueError(f"The keys of X's dicts must be the columns' names. Got {names[:5]}.")
        features = {"feature_names_in_": np.array(names, object), "n_features_in_": len(names)}
    # A small batch may well repeat none of its levels.
    encoding = choose_encoding([survey(X, options)], options, warns_of_identifiers=False)
    if dicts and not encoding:
        return copied_numbers(Table(X), list(range(len(names))), "C"), features, None
    if not encoding:
        return X, {}, None
    features = features if dicts else describe_features(X, len(encoding))
    return X, features, Vocabulary.beginning(encoding, model.max_levels)
