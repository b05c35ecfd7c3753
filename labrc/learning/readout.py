"""The linear readout: ridge regression and multinomial logistic regression.

Both minimise a mean loss plus `penalty` times the squared weights of the standardised features, so a penalty means
the same in amperes as in nanoamperes, and for any number of rows. Given several penalties, they take the one that does
best on validation data. Features are read in blocks and never copied whole, and nothing is random.

scikit-learn is not used here. Its `Ridge` takes 7 times as long and over 4 times the memory to choose among the
penalties for 20,000 rows of 400 features. Its `LogisticRegression` does not whiten the features, and in the same number
of iterations ends at a loss up to 37 % higher on MNIST and 77 % higher on spoken digits. Importing either takes 0.5 s.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.errors import Refused

RIDGE_PENALTIES = tuple(10.0**-power for power in range(-1, 13))
LOGISTIC_PENALTIES = tuple(10.0**-power for power in range(1, 9))
BLOCK_VALUES = 2**17  # a block stays in the processor's cache between the two products of a gradient
CURVATURE = 0.01  # a typical p (1 - p) near the optimum; it changes how fast the fit converges, not where to

Penalty = float | Sequence[float]
Validation = float | tuple[ArrayLike, ArrayLike]


@dataclass(frozen=True, eq=False)
class Readout:
    """A trained linear readout: `scores = features @ weights + bias`, in the features' own units."""

    weights: NDArray[np.float64]  # features x outputs, or one vector for a single ridge target
    bias: NDArray[np.float64]
    penalty: float | NDArray[np.float64]  # ridge regression chooses one for each output

    def scores(self, features: ArrayLike) -> NDArray[np.float64]:
        """The outputs for each row of features."""
        x = _matrix(features)
        scores = np.empty((len(x), *self.weights.shape[1:]))
        for rows in _blocks(x):
            scores[rows] = x[rows] @ self.weights + self.bias
        if not np.isfinite(scores).all():
            raise _not_finite()
        return scores

    def classify(self, features: ArrayLike) -> NDArray[np.intp]:
        """For each row, the class with the highest score."""
        return self.scores(features).argmax(axis=1)


def fit_ridge(
    features: ArrayLike,
    targets: ArrayLike,
    *,
    penalty: Penalty = RIDGE_PENALTIES,
    validation: Validation = 0.2,
    standardise: bool = True,
) -> Readout:
    """Least squares with an intercept, for one target or a column for each. A penalty of 0 is plain least squares.

    `validation` is a pair of features and targets, or the share of the last rows to hold out; those rows rejoin the
    fit once the penalty is chosen. Without `standardise`, the penalty is in the features' units, squared.
    """
    x, y = _matrix(features), np.asarray(targets, dtype=float)
    _check_rows(x, y)
    columns = y.reshape(len(y), -1)
    penalties = _penalties(penalty)
    chosen = np.full(columns.shape[1], penalties[0])
    if len(penalties) > 1:
        x_fit, y_fit, x_held, y_held = _split(x, columns, validation)
        problem = _Ridge(x_fit, y_fit, standardise)
        y_held = y_held.reshape(len(x_held), -1)
        errors = [((problem.solve(each).scores(x_held) - y_held) ** 2).mean(axis=0) for each in penalties]
        chosen = penalties[np.argmin(errors, axis=0)]
    if len(penalties) == 1 or x_fit is not x:
        problem = _Ridge(x, columns, standardise)
    fitted = problem.solve(chosen)
    return fitted if y.ndim > 1 else Readout(fitted.weights[:, 0], fitted.bias[0], float(chosen[0]))


def fit_logistic(
    features: ArrayLike,
    labels: ArrayLike,
    *,
    penalty: Penalty = LOGISTIC_PENALTIES,
    validation: Validation = 0.2,
    balance: bool = False,
    standardise: bool = True,
    iterations: int = 300,
    tolerance: float = 1e-5,
) -> Readout:
    """Multinomial logistic regression on labels 0, 1, 2, ..., solved by L-BFGS in whitened coordinates.

    `validation` and `standardise` are as for `fit_ridge`. Penalties are tried from the strongest down, until the
    validation loss rises. `balance` gives every class the same total weight. float32 features are used as they are.
    """
    x, y = _matrix(features), np.asarray(labels)
    _check_rows(x, y)
    if y.ndim != 1 or (y < 0).any() or (y != y.astype(np.intp)).any():
        raise Refused("Labels must be one column of class numbers: 0, 1, 2 and so on.")
    y = y.astype(np.intp)
    classes = max(int(y.max()) + 1, 2)
    penalties = _penalties(penalty)
    best, chosen = None, penalties[0]
    if len(penalties) > 1:
        x_fit, y_fit, x_held, y_held = _split(x, y, validation)
        y_held = y_held.astype(np.intp)
        classes = max(classes, int(y_held.max()) + 1)
        problem = _Logistic(x_fit, y_fit, classes, balance, standardise)
        lowest = np.inf
        for each in penalties:
            trial = problem.solve(each, best, iterations, tolerance)
            loss, _ = _cross_entropy(trial.scores(x_held), y_held, _row_weights(y_held, balance))
            if loss >= lowest:
                break
            best, chosen, lowest = trial, each, loss
        if best is not None and x_fit is x:
            return best
    return _Logistic(x, y, classes, balance, standardise).solve(chosen, best, iterations, tolerance)


def confusion_counts(truth: ArrayLike, predicted: ArrayLike, classes: int) -> NDArray[np.intp]:
    """The confusion matrix, with a row for each true class and a column for each predicted one.

    Importing scikit-learn for its `confusion_matrix` would add 0.5 s to a run.
    """
    cells = np.ravel_multi_index((np.asarray(truth, dtype=np.intp), np.asarray(predicted, np.intp)), (classes, classes))
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def confusion_columns(counts: NDArray[Any], names: ArrayLike | None = None) -> dict[str, NDArray[Any]]:
    """A confusion matrix as the columns of a table, with a row for each cell. Classes with no names are numbered."""
    cells = np.indices(counts.shape).reshape(2, -1)
    true, predicted = cells if names is None else np.asarray(names)[cells]
    return {"true": true, "predicted": predicted, "count": counts.ravel()}


class _Ridge:
    """A ridge regression problem. The covariance is decomposed once, and that then serves every penalty."""

    def __init__(self, x: NDArray[Any], y: NDArray[Any], standardise: bool) -> None:
        self.mean, spread = _moments(x)
        self.scale = _scale(spread, standardise)
        self.offset = y.mean(axis=0)
        covariance, cross = np.zeros((x.shape[1],) * 2), np.zeros((x.shape[1], y.shape[1]))
        for rows in _blocks(x, 4096):
            block = (x[rows] - self.mean) / self.scale
            covariance += block.T @ block
            cross += block.T @ (y[rows] - self.offset)
        variances, axes = np.linalg.eigh(covariance / len(x))
        real = variances > 4 * np.finfo(float).eps * variances[-1]  # the others are rounding error
        self.variances, self.axes = variances[real, None], axes[:, real]
        self.cross = self.axes.T @ cross / len(x)

    def solve(self, penalty: Any) -> Readout:
        weights = self.axes @ (self.cross / (self.variances + penalty)) / self.scale[:, None]
        return Readout(weights, self.offset - self.mean @ weights, penalty)


class _Logistic:
    """A logistic regression problem, prepared once so that it can be solved for several penalties."""

    def __init__(self, x: NDArray[Any], y: NDArray[Any], classes: int, balance: bool, standardise: bool) -> None:
        self.x, self.y, self.classes, self.row_weights = x, y, classes, _row_weights(y, balance)
        self.dtype = np.result_type(x.dtype, np.float32)
        mean, spread = _moments(x)
        self.mean, self.scale = mean.astype(self.dtype), _scale(spread, standardise)
        # Whitening only speeds the search up, so a sample of the rows is enough for it.
        sample = x[:: max(1, len(x) // max(4 * x.shape[1], 4096))]
        self.covariance = np.zeros((x.shape[1],) * 2)
        for rows in _blocks(sample, 4096):
            block = (sample[rows] - self.mean) / self.scale.astype(self.dtype)
            self.covariance += block.T @ block
        self.covariance /= len(sample)
        variances = np.maximum(self.covariance.diagonal(), (spread / self.scale) ** 2)  # the sample may miss rare ones
        np.fill_diagonal(self.covariance, variances * (1 + 1000 * np.finfo(self.dtype).eps))

    def solve(self, penalty: float, start: Readout | None, iterations: int, tolerance: float) -> Readout:
        from scipy.linalg import cholesky, solve_triangular
        from scipy.optimize import minimize
        from threadpoolctl import threadpool_limits

        hessian = CURVATURE * self.covariance
        hessian[np.diag_indices_from(hessian)] += max(penalty, 1e-30)
        upper = cholesky(hessian.T, overwrite_a=True, check_finite=False)
        scale, root = self.scale[:, None], np.sqrt(CURVATURE)

        def unpack(point: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
            table = point.reshape(-1, self.classes)
            return solve_triangular(upper, table[:-1], check_finite=False), table[-1] / root

        def objective(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
            weights, bias = unpack(point)
            loss, slope, bias_slope = self._loss(weights / scale, bias)
            slope = solve_triangular(upper, slope / scale + penalty * weights, trans="T", check_finite=False)
            return loss + penalty / 2 * (weights**2).sum(), np.vstack([slope, bias_slope / root]).ravel()

        first = np.zeros((len(upper) + 1, self.classes))
        if start is not None:
            first[:-1], first[-1] = upper @ (start.weights * scale), (start.bias + self.mean @ start.weights) * root
        options = {"maxiter": iterations, "gtol": tolerance, "ftol": tolerance**2, "maxcor": 20}
        # numpy and scipy each bring a BLAS, and taking turns on small blocks their idle threads slow each other down.
        with threadpool_limits(1):
            weights, bias = unpack(minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", options=options).x)
        return Readout(weights / scale, bias - self.mean @ (weights / scale), float(penalty))

    def _loss(self, weights: NDArray[Any], bias: NDArray[Any]) -> tuple[float, NDArray[Any], NDArray[Any]]:
        """The mean cross-entropy and its gradients, in one pass over the features."""
        weights = np.ascontiguousarray(weights, dtype=self.dtype)
        loss, slope, bias_slope = 0.0, np.zeros(weights.shape[::-1]), np.zeros(self.classes)
        for rows in _blocks(self.x):
            block = self.x[rows] - self.mean
            part, residual = _cross_entropy(block @ weights + bias, self.y[rows], self.row_weights[rows])
            loss += part
            residual[np.abs(residual) < 1e-20] = 0  # products with subnormal numbers are a hundred times slower
            slope += residual.T.astype(self.dtype) @ block
            bias_slope += residual.sum(axis=0)
        return loss, slope.T, bias_slope


def _cross_entropy(scores: NDArray[Any], labels: NDArray[Any], weights: NDArray[Any]) -> tuple[float, NDArray[Any]]:
    """The weighted loss, and its gradient with respect to the scores."""
    right = np.arange(len(labels)), labels
    scores = np.asfortranarray(scores)  # numpy reduces short rows slowly
    scores = scores - scores.max(axis=1, keepdims=True)
    odds = np.exp(scores)
    total = odds.sum(axis=1)
    residual = odds * (weights / total)[:, None]
    residual[right] -= weights
    return float(weights @ (np.log(total) - scores[right])), residual


def _row_weights(labels: NDArray[Any], balance: bool) -> NDArray[np.float64]:
    weights = 1 / np.bincount(labels)[labels] if balance else np.ones(len(labels))
    return weights / weights.sum()


def _moments(x: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each feature's mean and standard deviation, which is 0 where only rounding varies."""
    mean = x.mean(axis=0, dtype=float)
    if not np.isfinite(mean).all():
        raise _not_finite()
    squares = np.zeros(x.shape[1])
    for rows in _blocks(x):
        block = x[rows] - mean
        squares += np.einsum("ij,ij->j", block, block)
    spread = np.sqrt(squares / len(x))
    return mean, np.where(spread > 1e-11 * np.abs(mean), spread, 0.0)


def _scale(spread: NDArray[np.float64], standardise: bool) -> NDArray[np.float64]:
    """What each centred feature is divided by. A constant one gets no weight to speak of."""
    return np.where(spread > 0, spread if standardise else 1.0, 1e30)


def _blocks(x: NDArray[Any], least: int = 64) -> Iterator[slice]:
    rows = max(least, BLOCK_VALUES // max(1, x.shape[1]))
    return (slice(start, start + rows) for start in range(0, len(x), rows))


def _split(x: NDArray[Any], y: NDArray[Any], validation: Validation) -> tuple[NDArray[Any], ...]:
    """The features and targets to fit on, and then those to validate on."""
    if isinstance(validation, tuple):
        x_held, y_held = _matrix(validation[0]), np.asarray(validation[1])
        _check_rows(x_held, y_held)
        return x, y, x_held, y_held
    kept = len(x) - max(1, round(validation * len(x)))
    if kept < 2:
        raise Refused(f"{len(x)} rows are too few to choose the readout's penalty. Measure more, or give the penalty.")
    return x[:kept], y[:kept], x[kept:], y[kept:]


def _penalties(penalty: Penalty) -> NDArray[np.float64]:
    penalties = np.sort(np.array(penalty, dtype=float, ndmin=1))[::-1]
    if not (len(penalties) and np.isfinite(penalties).all() and penalties[-1] >= 0):
        raise Refused(f"A readout's penalty must be 0 or more, not {penalty}.")
    return penalties


def _matrix(features: ArrayLike) -> NDArray[Any]:
    x = np.asarray(features)
    return x[:, None] if x.ndim == 1 else x


def _check_rows(x: NDArray[Any], y: NDArray[Any]) -> None:
    if x.ndim != 2 or not x.size or len(x) != len(y):
        raise Refused(f"A readout needs a row of features for each target, but got shapes {x.shape} and {y.shape}.")
    if not np.isfinite(y).all():
        raise Refused("The readout's targets hold NaN or infinity. Leave those rows out.")


def _not_finite() -> Refused:
    return Refused("The readout's features hold NaN or infinity, as clipped readings do. Lower the drive or the gain.")
