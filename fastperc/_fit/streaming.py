"""One `partial_fit` of logistic regression: read a batch, and join it to the earlier rows."""

import math
from collections.abc import Iterator
from typing import Any

from scipy import sparse

from .._data.conversion import as_matrix
from .._data.frames import describe_features, in_memory, is_on_dask
from .._data.matrix import Matrix
from .._data.survey import may_need_encoding
from .._data.tables import count_terms
from .._data.targets import count_outputs, stream_classes
from .._estimator.streams import current_encoding, given_weights
from .._reading.batches import Batch as Rows
from .._reading.batches import listed, read_batch
from .._reading.rows import PerRow
from .._reading.weights import weigh
from .._solvers.minimise import Solution
from .batches import Batch
from .past import LogisticStream
from .problem import Model, Settings
from .reading import read


def _resumed(model: Any) -> LogisticStream | None:
    """Return the stream of the earlier rows, at any weights that `fit` or the user has given."""
    fitted, stream = vars(model), model._stream
    if not model.__sklearn_is_fitted__():
        return None
    if stream and not given_weights(fitted):
        return stream
    if not (records := (stream.stored() if stream else fitted).get("_quadratics")):
        raise ValueError(
            "partial_fit needs a summary of the earlier rows, and this model has none: it was "
            "stored by an older release, or fitted with L1, an offset, a weightless class or "
            "several labels, or its weights were assigned. Call fit again."
        )
    encoding = current_encoding(fitted)
    width = count_terms(encoding) if encoding else model.n_features_in_
    return LogisticStream.of_fit(Model(*model._stored_model(None, width)), records, encoding)


def _names(batch: Rows, slots: Any, width: int) -> Iterator[str]:
    """Name the columns that the solver sees, if an error should ask."""
    names = dict(enumerate(batch.features.get("feature_names_in_", ())))
    if batch.vocabulary:
        columns = batch.vocabulary.columns
        names = {each["start"]: each["name"] for each in columns if each["levels"] is None}
    for slot in range(width) if slots is None else slots:
        yield str(names.get(slot, f"x{slot}"))


def learn_batch(
    model: Any, settings: Settings, X: Any, rows: PerRow, classes: Any
) -> tuple[dict[str, Any], list[Solution]]:
    """Return the attributes that hold the new stream, and how each objective was minimised."""
    earlier, one_vs_rest = _resumed(model), model.multi_class == "ovr"
    vocabulary = earlier.vocabulary if earlier else None
    classes = stream_classes(classes, vars(model).get("classes_"), model.class_weight)
    rows = rows._replace(y=listed(X, rows.y))
    if is_on_dask(X) and (vocabulary or may_need_encoding(X, model._table_options())):
        X, *in_hand = in_memory(X, *rows)
        rows = PerRow(*in_hand)
    rows.require_aligned(X)
    batch = read_batch(model, X, vocabulary, backfills=True)

    def stream_of(width: int) -> LogisticStream:
        if earlier is None:
            return LogisticStream.empty(count_outputs(len(classes)), width, batch.vocabulary)
        if not batch.vocabulary:
            model._check_width(width)
        return earlier.with_room_for(width).backfilled(batch.first_numbers)

    X, stream, slots = as_matrix(batch.X) if sparse.issparse(batch.X) else batch.X, None, None
    if isinstance(X, Matrix):
        stream = stream_of(X.n_features)
        # A new ridge moves every coefficient.
        has_new_ridge = earlier and not math.isclose(earlier.ridge, settings.strength(1))
        if not (has_new_ridge or stream.is_small(one_vs_rest)):
            slots, X = X.compacted()
    source, info = read(X, rows, model.n_jobs, classes=classes, takes_one_hot=not one_vs_rest)
    if isinstance(X, Matrix):
        info = info._replace(
            attributes=info.attributes | {"feature_names_in_": _names(batch, slots, X.n_features)}
        )
    stream = stream or stream_of(source.costs.n_features)
    weighed = Batch(*weigh(source, classes, model.class_weight, False), info, one_vs_rest)
    stream, solutions = weighed.learn(settings, stream, slots, model.half_life or math.inf)
    batch.commit()
    features = batch.features or describe_features(batch.X, stream.n_slots)
    of_y = {"classes_": classes} | ({} if earlier else {"_one_hot": info.attributes["_one_hot"]})
    return features | of_y | {"_stream": stream}, solutions
