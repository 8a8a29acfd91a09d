"""95% intervals for shares of passes. The case is the unit, because the trials of one case are not independent."""

import math
from collections.abc import Sequence

_Z = 1.959963984540054  # The normal distribution's 97.5th percentile.
_Z_POWER = 0.8416212335729143  # The 80th percentile: a difference of the given size is found four times in five.


def share_interval(shares: Sequence[float], trials: int) -> tuple[float, float]:
    """Wilson's interval for the mean of the cases' shares, each of so many trials.

    The sample's size is the number of independent trials that would vary as much as these cases do. That is the
    number of cases if each always passes or always fails, and never more than the number of trials.
    """
    cases, (mean, variance) = len(shares), _moments(shares)
    most = mean * (1 - mean)
    size = cases * most / max(variance, most / trials) if most else cases
    centre, half = mean + _Z**2 / (2 * size), _Z * math.sqrt(most / size + _Z**2 / (4 * size**2))
    low, high = ((centre + sign * half) / (1 + _Z**2 / size) for sign in (-1, 1))
    return max(min(low, mean), 0.0), min(max(high, mean), 1.0)


def difference_interval(differences: Sequence[float]) -> tuple[float, float]:
    """The paired t interval for the mean of the cases' differences, with one more case won by each side.

    Those two cases are Bonett and Price's adjustment. Without them, three wins in three cases would seem certain.
    """
    padded = [*differences, 1.0, -1.0]
    (mean, variance), freedom, seen = _moments(padded), len(padded) - 1, _moments(differences)[0]
    half = _t_quantile(freedom) * math.sqrt(variance / freedom)
    return max(min(mean - half, seen), -1.0), min(max(mean + half, seen), 1.0)


def cases_needed(differences: Sequence[float]) -> int | None:
    """About how many cases like these would show a difference of the size that was seen. None if none was."""
    seen, variance = _moments(differences)[0], _moments([*differences, 1.0, -1.0])[1]
    if abs(seen) < 1e-12:
        return None
    return max(math.ceil((_Z + _Z_POWER) ** 2 * variance / seen**2), 2 * len(differences))


def percentile(values: Sequence[float], share: float) -> float | None:
    """Between the two nearest values, in proportion."""
    if not values:
        return None
    ordered, place = sorted(values), share * (len(values) - 1)
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def _moments(values: Sequence[float]) -> tuple[float, float]:
    mean = math.fsum(values) / len(values)
    return mean, math.fsum((value - mean) ** 2 for value in values) / len(values)


def _t_quantile(freedom: int) -> float:
    """The 97.5th percentile of Student's t, by bisection."""
    low, high = _Z, 13.0
    while high - low > 1e-10:
        middle = (low + high) / 2
        low, high = (middle, high) if _t_within(middle, freedom) < 0.95 else (low, middle)
    return high


def _t_within(t: float, freedom: int) -> float:
    """The chance that Student's t is between -t and t. For whole degrees of freedom it is a finite series."""
    angle, is_odd = math.atan(t / math.sqrt(freedom)), freedom % 2
    cosine = math.cos(angle)
    series, term = 0.0, cosine if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * series) if is_odd else math.sin(angle) * series
