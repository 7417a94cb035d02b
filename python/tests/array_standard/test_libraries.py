"""einops, scikit-learn and SciPy run on tapegrad.array_api, with NumPy's results and gradients."""

import einops
import einops.array_api
import numpy as np
import pytest
import sklearn
from scipy import cluster, integrate, linalg, signal, spatial, special, stats
from sklearn import decomposition, discriminant_analysis, linear_model, preprocessing

import tapegrad as tg
import tapegrad.array_api as xp

DATA = np.random.default_rng(0).normal(size=(60, 5)) * [1, 2, 3, 4, 5] + 1
TARGET = DATA @ [1, -2, 0.5, 0, 3] + np.sin(np.arange(60))
CLASSES = np.digitize(TARGET, [-5, 8])


def assert_equals_numpys(got, wanted, tolerance=1e-9):
    assert type(got) is xp.Array
    wanted = np.asarray(wanted)
    np.testing.assert_allclose(got.tensor.numpy(), wanted, tolerance, tolerance, strict=True)


def assert_has_true_gradients(f, *values):
    report = tg.gradcheck(
        lambda *tensors: f(*map(xp.asarray, tensors)).tensor, [tg.tensor(v) for v in values]
    )
    assert report, report


@pytest.mark.parametrize(
    "call",
    [
        "lib.rearrange(x, 'b (h i) w -> (i b) w h', i=2)",
        "lib.rearrange([x, x * x], 'n b h w -> b () (n w) h')",
        "lib.repeat(x, 'b h w -> b (h 2) c w', c=3)",
        *(
            f"lib.reduce(x, 'b (h 2) w -> h b', '{how}')"
            for how in ("sum", "mean", "min", "max", "prod")
        ),
        "lib.pack([x, x[:, 0, :]], 'b * w')[0]",
        "lib.unpack(x, [[], [3]], 'b * w')[1]",
    ],
)
def test_einops(call):
    x = DATA[:8].reshape(2, 4, 5)

    def ours(x):
        return eval(call, {"lib": einops.array_api, "x": x})

    assert_equals_numpys(ours(xp.asarray(x)), eval(call, {"lib": einops, "x": x}))
    assert_has_true_gradients(ours, x)


LDA = discriminant_analysis.LinearDiscriminantAnalysis
ESTIMATORS = [
    (decomposition.PCA(3, svd_solver="full"), None),
    (decomposition.PCA(3, svd_solver="covariance_eigh", whiten=True), None),
    (
        decomposition.PCA(
            2, svd_solver="randomized", power_iteration_normalizer="QR", random_state=0
        ),
        None,
    ),
    (linear_model.Ridge(solver="svd"), TARGET),
    (LDA(), CLASSES),
    (preprocessing.StandardScaler(), None),
    (preprocessing.MinMaxScaler(clip=True), None),
    (preprocessing.MaxAbsScaler(), None),
    (preprocessing.Normalizer(), None),
]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
@pytest.mark.parametrize(("estimator", "y"), ESTIMATORS, ids=[str(e) for e, _ in ESTIMATORS])
def test_scikit_learn(estimator, y, dtype, tolerance):
    x = DATA.astype(dtype)
    y = y.astype(dtype) if y is TARGET else y
    methods = [m for m in ("transform", "predict", "predict_proba") if hasattr(estimator, m)]
    reference = sklearn.clone(estimator).fit(x, y)
    with sklearn.config_context(array_api_dispatch=True):
        fitted = sklearn.clone(estimator).fit(xp.asarray(x), None if y is None else xp.asarray(y))
        results = [getattr(fitted, method)(xp.asarray(x * 2)) for method in methods]
    for method, got in zip(methods, results, strict=True):
        wanted = getattr(reference, method)(x * 2)
        if isinstance(estimator, LDA) and method == "transform":
            # The signs of its singular vectors are free, and it does not fix them.
            got, wanted = xp.abs(got), np.abs(wanted)
        assert_equals_numpys(got, wanted, tolerance)


@pytest.mark.parametrize(
    "estimator",
    [
        decomposition.PCA(2, svd_solver="full"),
        linear_model.Ridge(solver="svd"),
        preprocessing.MinMaxScaler(),
    ],
    ids=str,
)
def test_gradients_flow_through_a_fit(estimator):
    def fit_and_use(x, y):
        with sklearn.config_context(array_api_dispatch=True):
            fitted = sklearn.clone(estimator).fit(x, y)
            return (fitted.predict if hasattr(fitted, "predict") else fitted.transform)(x)

    assert_has_true_gradients(fit_and_use, DATA[:7, :3], TARGET[:7])


SCIPY = {"cluster": cluster, "integrate": integrate, "linalg": linalg, "signal": signal}
SCIPY |= {"spatial": spatial, "special": special, "stats": stats}


@pytest.mark.parametrize(
    "call",
    [
        "special.logsumexp(x, axis=1)",
        "special.logsumexp(x, b=x * x)",
        "special.softmax(x, axis=0)",
        "special.log_softmax(x, axis=1)",
        "special.rel_entr(x, x * x + 1)",
        "special.xlogy(x, x + 1)",
        "stats.zscore(x, ddof=1)",
        "stats.gzscore(x)",
        "stats.skew(x, bias=False)",
        "stats.kurtosis(x, axis=1)",
        "stats.moment(x, order=3)",
        "stats.variation(x)",
        "stats.sem(x)",
        "stats.gmean(x)",
        "stats.hmean(x, axis=1)",
        "stats.pmean(x, 3)",
        "stats.tmean(x, (0.5, 6))",
        "stats.entropy(x, x + 1)",
        "stats.circmean(x)",
        "stats.quantile(x, 0.3)",
        "stats.differential_entropy(x)",
        "integrate.trapezoid(x, dx=0.5)",
        "integrate.cumulative_trapezoid(x, axis=0)",
        "cluster.vq.whiten(x)",
        "spatial.transform.Rotation.from_rotvec(x[:, :3]).as_matrix()",
    ],
)
def test_scipy_is_differentiable(call):
    x = np.abs(DATA[:6, :4])

    def f(x):
        return eval(call, {"x": x, **SCIPY})

    assert_equals_numpys(f(xp.asarray(x)), f(x))
    assert_has_true_gradients(f, x)


@pytest.mark.parametrize(
    "call",
    [
        "special.j0(x)",
        "linalg.expm(x)",
        "signal.fftconvolve(x, x)",
        "stats.norm.cdf(x)",
        "stats.ttest_1samp(x, 0.0).pvalue",
        "preprocessing.RobustScaler().fit_transform(x)",
    ],
)
def test_a_fall_back_on_numpy_says_to_detach(call):
    def f(x):
        return eval(call, {"x": x, "preprocessing": preprocessing, **SCIPY})

    x = xp.asarray(tg.tensor(DATA[:5], requires_grad=True))
    with pytest.raises(tg.AutogradError, match=r"detach\(\)"):
        f(x)
    np.testing.assert_allclose(np.asarray(f(x.detach())), f(DATA[:5]), 1e-9, 1e-12)
