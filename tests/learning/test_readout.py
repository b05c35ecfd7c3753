import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from labrc import Refused
from labrc.learning.readout import confusion_counts, fit_logistic, fit_ridge


def problem(rows=300, features=8, classes=3):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, features)) @ rng.standard_normal((features, features)) + 5
    scores = (x - 5) @ rng.standard_normal((features, classes)) + 3 * rng.standard_normal((rows, classes))
    return x, scores, (scores + np.arange(classes) * 3).argmax(axis=1)


def standard(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def test_ridge_agrees_with_scikit_learn():
    x, y, _ = problem()
    theirs = Ridge(alpha=0.3 * len(x)).fit(standard(x), y).predict(standard(x))
    np.testing.assert_allclose(fit_ridge(x, y, penalty=0.3).scores(x), theirs, atol=1e-9)
    raw = Ridge(alpha=0.3 * len(x)).fit(x, y[:, 0]).predict(x)
    np.testing.assert_allclose(fit_ridge(x, y[:, 0], penalty=0.3, standardise=False).scores(x), raw, atol=1e-9)


@pytest.mark.parametrize("balance", [False, True])
def test_logistic_agrees_with_scikit_learn(balance):
    x, _, labels = problem()
    peer = LogisticRegression(
        C=1 / (0.01 * len(x)), tol=1e-10, max_iter=1000, class_weight="balanced" if balance else None
    )
    theirs = peer.fit(standard(x), labels).decision_function(standard(x))
    ours = fit_logistic(x, labels, penalty=0.01, balance=balance, tolerance=1e-8).scores(x)
    np.testing.assert_allclose(np.diff(ours), np.diff(theirs), atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_units_constants_and_copies_change_no_answer(dtype):
    x, y, labels = problem()
    awkward = np.column_stack([x * 1e-9, np.full(len(x), 0.1), np.zeros(len(x))]).astype(dtype)
    assert np.mean(fit_logistic(awkward, labels).classify(awkward) == fit_logistic(x, labels).classify(x)) > 0.99
    doubled = np.column_stack([awkward, awkward])
    np.testing.assert_allclose(
        fit_ridge(doubled, y, penalty=0).scores(doubled), fit_ridge(x, y, penalty=0).scores(x), atol=1e-3
    )


def test_validation_chooses_a_penalty_for_each_target():
    rng = np.random.default_rng(1)
    x = rng.standard_normal((100, 50))
    exact, noise = fit_ridge(x, np.column_stack([x.sum(axis=1), rng.standard_normal(100)])).penalty
    assert exact < 1e-6 < 0.1 < noise


def test_a_validation_pair_is_not_trained_on():
    x, y, labels = problem()
    for fit, target in ((fit_ridge, y[:, 0]), (fit_logistic, labels)):
        chosen = fit(x[:200], target[:200], validation=(x[200:], target[200:]))
        alone = fit(x[:200], target[:200], penalty=chosen.penalty)
        np.testing.assert_allclose(chosen.scores(x), alone.scores(x), atol=0.02)


def test_bad_input_is_refused():
    x, y, labels = problem()
    with pytest.raises(Refused, match="a row of features for each target"):
        fit_ridge(x, y[1:])
    with pytest.raises(Refused, match="class numbers"):
        fit_logistic(x, labels - 1)
    with pytest.raises(Refused, match="too few"):
        fit_ridge(x[:2], y[:2])
    readout = fit_ridge(x, y)
    x[-1, 0] = np.nan
    for use in (lambda: fit_ridge(x, y), lambda: fit_logistic(x, labels), lambda: readout.scores(x)):
        with pytest.raises(Refused, match="NaN"):
            use()


def test_confusion_has_a_row_for_each_true_class():
    assert confusion_counts([0, 0, 1], [0, 2, 1], 3).tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 0]]
