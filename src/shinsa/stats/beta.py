"""The beta and Student's t distributions. Every run needs them, and SciPy is slow to import."""

import math

_TINY = 1e-300
_PRECISION = 1e-13


def _compute_log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _evaluate_continued_fraction(x: float, a: float, b: float) -> float:
    """DLMF 8.17.22, by Lentz's method. It needs about sqrt(a + b) terms."""
    c, d, value = 1.0, 0.0, 1.0
    for term in range(1, 100_000):
        m = term // 2
        numerator = -(a + m) * (a + b + m) if term % 2 else m * (b - m)
        step = numerator * x / ((a + term - 1) * (a + term))
        d = 1 / (1 + step * d or _TINY)
        c = 1 + step / c or _TINY
        value *= c * d
        if abs(c * d - 1) < _PRECISION:
            break
    return 1 / value


def beta_cdf(x: float, a: float, b: float) -> float:
    if x <= 0 or x >= 1:
        return float(x >= 1)
    prefactor = math.exp(a * math.log(x) + b * math.log1p(-x) - _compute_log_beta(a, b))
    if x < (a + 1) / (a + b + 2):
        return prefactor * _evaluate_continued_fraction(x, a, b) / a
    return 1 - prefactor * _evaluate_continued_fraction(1 - x, b, a) / b


def beta_quantile(q: float, a: float, b: float) -> float:
    """Newton's method, with bisection whenever a step leaves the bracket."""
    low, high, x = 0.0, 1.0, a / (a + b)
    log_beta = _compute_log_beta(a, b)
    for _ in range(200):
        if not 0 < x < 1:
            break
        residual = beta_cdf(x, a, b) - q
        low, high = (low, x) if residual > 0 else (x, high)
        density = math.exp(min((a - 1) * math.log(x) + (b - 1) * math.log1p(-x) - log_beta, 700))
        step = residual / density if density else math.inf
        if abs(step) < 1e-11 * x:
            break
        x = x - step if low < x - step < high else (low + high) / 2
    return x


def t_two_sided_p(t: float, degrees: float) -> float:
    """Returns the two-sided tail probability of `t`."""
    return beta_cdf(degrees / (degrees + t * t), degrees / 2, 0.5)


def t_quantile(q: float, degrees: float) -> float:
    """Returns the quantile for `q` > 0.5."""
    x = beta_quantile(2 * (1 - q), degrees / 2, 0.5)
    return math.sqrt(degrees * (1 - x) / x)
