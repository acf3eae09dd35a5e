"""The operators of `ai.onnx.ml`, which converters of scikit-learn and of tree models write."""

from __future__ import annotations

from modelviz.graphlib.frontends.onnx.infer.context import Call, rule, shaped
from modelviz.graphlib.shapes.tensor import ANY, Dim, Tensor

_DOMAIN = "ai.onnx.ml"


def _listed(c: Call, *names: str) -> int:
    """How many entries the first of these attributes has, of those that are given."""
    return next(filter(None, (len(c.get(name, ())) for name in names)), 0)


def _rows(c: Call, x: Tensor, features: int = 0) -> Dim:
    """The number of samples in `x`. A vector is one sample."""
    if not c.rank(x, 1, 2, "[samples, features]"):
        return ANY
    if features:
        c.fits(Dim(features), x.dims[-1], f"it is fitted to {features} features, but gets {x}")
    return x.dims[0] if x.rank == 2 else Dim(1)


@rule("Scaler Normalizer Imputer", "norm", _DOMAIN)
def rescale(c: Call, x: Tensor) -> Tensor:
    return shaped(x.dims)


@rule("LinearRegressor SVMRegressor TreeEnsembleRegressor", "weights", _DOMAIN)
def regressor(c: Call, x: Tensor) -> Tensor:
    targets = c.count("n_targets", c.get("targets", 1))
    features = _listed(c, "coefficients") // targets if c.op.kind == "LinearRegressor" else 0
    return shaped([_rows(c, x, features), targets])


@rule("LinearClassifier SVMClassifier TreeEnsembleClassifier", "weights", _DOMAIN)
def classifier(c: Call, x: Tensor) -> list[Tensor]:
    """The label of each sample, and its scores."""
    scores, features = _listed(c, "classlabels_strings", "classlabels_ints", "classlabels_int64s"), 0
    if c.op.kind == "LinearClassifier" and (lines := _listed(c, "intercepts")):
        features = _listed(c, "coefficients") // lines
        scores = 2 if (lines, scores) == (1, 2) else lines
    elif vectors := sum(c.numbers("vectors_per_class") or ()):
        features = _listed(c, "support_vectors") // vectors
        if scores > 2 and not _listed(c, "prob_a"):  # one for each pair of classes
            scores = scores * (scores - 1) // 2
    rows = _rows(c, x, features)
    label = shaped([rows], dtype="string" if _listed(c, "classlabels_strings") else "i64")
    return [label, shaped([rows, scores or ANY])]
