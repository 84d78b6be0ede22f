import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from scipy import stats

from agnosia.calibration.thresholds import best_supported_rate, calibrate, samples_needed
from agnosia.errors import CalibrationError
from agnosia.model.judging import accepted
from agnosia.schemas.calibration import SampleScores, Target

TRIALS = 2000


def samples(known=(), unknown=(), **more):
    return SampleScores(known=np.array(known), unknown=np.array(unknown), **more)


@pytest.mark.parametrize(("rate", "needed"), [(0.05, 59), (0.01, 299), (0.001, 2995)])
def test_too_few_samples_are_refused_with_the_number_needed(rate, needed):
    target = Target(max_false_reject=rate)
    assert calibrate(samples(np.arange(needed) + 1), target).false_reject_rate == 0
    with pytest.raises(CalibrationError, match=f"needs {needed:,} distinct known"):
        calibrate(samples(np.arange(needed - 1)), target)


def test_thresholds_are_the_order_statistics_of_the_binomial_bound():
    # BinomCDF(4; 200, .05) = .026 and BinomCDF(5; 200, .05) = .062, so k = 4.
    scores = np.arange(1, 201)
    assert calibrate(samples(unknown=scores), Target(max_false_accept=0.05)).threshold == 196
    threshold = calibrate(samples(scores), Target(max_false_reject=0.05)).threshold
    assert threshold == np.nextafter(np.float32(5), np.float32(0))


@pytest.mark.parametrize("target", ["max_false_reject", "max_false_accept"])
@pytest.mark.parametrize("levels", [100_000, 50, 4], ids=["continuous", "tied", "very tied"])
@pytest.mark.parametrize(("count", "rate", "confidence"), [(59, 0.05, 0.95), (400, 0.1, 0.8)])
def test_promises_break_no_more_often_than_the_confidence_allows(
    target, levels, count, rate, confidence
):
    random = np.random.default_rng(0)
    wish = Target(**{target: rate}, confidence=confidence)
    broken = 0
    for scores in random.integers(levels, size=(TRIALS, count)) + 1:
        drawn = samples(scores) if target == "max_false_reject" else samples(unknown=scores)
        threshold = calibrate(drawn, wish).threshold
        rejected = np.floor(threshold) / levels  # The true share at or below it.
        broken += (rejected if target == "max_false_reject" else 1 - rejected) > rate + 1e-12
    assert broken <= stats.binom.ppf(0.999, TRIALS, 1 - confidence)
    if levels > count:  # Nor is the threshold needlessly timid.
        assert broken > TRIALS * (1 - confidence) / 2


@given(st.lists(st.floats(0.125, 100, width=32), min_size=59, max_size=300), st.floats(0.05, 0.9))
def test_the_rate_on_the_samples_never_exceeds_the_target(scores, rate):
    assert calibrate(samples(scores), Target(max_false_reject=rate)).false_reject_rate <= rate
    assert calibrate(samples([], scores), Target(max_false_accept=rate)).false_accept_rate <= rate


@given(st.integers(1, 5000), st.sampled_from([0.95, None]))
def test_the_best_supported_rate_is_supported(count, confidence):
    rate = best_supported_rate(count, confidence)
    assert samples_needed(rate, confidence) <= count
    assert rate <= 0.002 or samples_needed(rate - 0.0011, confidence) > count


def test_a_score_equal_to_the_threshold_is_unknown():
    assert accepted(np.float32([1, 2, 3]), 2.0).tolist() == [False, False, True]


def test_a_threshold_that_rejects_every_known_sample_is_refused():
    with pytest.raises(CalibrationError, match="reject every known"):
        calibrate(samples([1, 2], np.arange(100)), Target(max_false_accept=0.05))


@pytest.mark.parametrize(
    "fields",
    [{}, {"threshold": 1, "max_false_reject": 0.1}, {"max_false_reject": 5}, {"threshold": np.nan}],
)
def test_a_target_is_exactly_one_sensible_number(fields):
    with pytest.raises(ValidationError):
        Target(**fields)


def test_the_promise_states_its_basis():
    scores = np.arange(100) + 1
    estimate = calibrate(samples(scores, basis="cross-fitted"), Target(max_false_reject=0.05))
    assert (estimate.basis, "estimate" in estimate.promise) == ("cross-fitted", True)
    assert calibrate(samples(scores), Target(threshold=3)).basis == "manual"
    seen = samples(unknown=scores, trained_background=True)
    assert "unseen classes" in calibrate(seen, Target(max_false_accept=0.05)).promise


def estimate(known, **target):
    wish = Target(**{"max_false_reject": 0.05} | target)
    return calibrate(samples(known, basis="cross-fitted"), wish)


@pytest.mark.parametrize("count", [20, 30, 64, 150, 1000])
@pytest.mark.parametrize("law", [stats.lognorm(0.4), stats.norm(5, 1), stats.beta(5, 2)])
def test_a_cross_fitted_threshold_rejects_the_target_on_average(count, law):
    draws = law.rvs((400, count), random_state=0)
    rejected = law.cdf([estimate(scores).threshold for scores in draws])
    assert rejected.mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("count", [19, 30, 64, 150])
def test_one_odd_score_does_not_decide_an_estimate(count):
    scores = np.sort(np.random.default_rng(0).normal(5, 0.5, count))
    assert estimate([0, *scores[1:]]).threshold == estimate(scores).threshold > 3


def test_an_estimate_says_about_and_a_confidence_adds_the_margin_back():
    scores = np.arange(1, 200)
    plain, sure = estimate(scores), estimate(scores, confidence=0.95)
    assert (plain.promise[:8], plain.confidence) == ("About 5%", None)
    assert (sure.promise[:10], sure.confidence) == ("At most 5%", 0.95)
    assert plain.threshold == pytest.approx(10)
    assert sure.threshold == calibrate(samples(scores), Target(max_false_reject=0.05)).threshold < 5
    with pytest.raises(CalibrationError, match="needs 19 distinct known"):
        estimate(scores[:18])


def test_a_threshold_that_accepts_everything_is_refused():
    with pytest.raises(CalibrationError, match="accept every image, since 1 of the 60"):
        calibrate(samples(np.arange(60)), Target(max_false_reject=0.05))


def test_a_high_rate_of_the_other_kind_of_error_is_flagged():
    both = samples(np.arange(1, 101), np.arange(1, 60))
    strict = calibrate(both, Target(max_false_accept=0.05)).promise
    assert strict.endswith("Beware: it rejects 59% of the known samples.")
    loose = calibrate(both, Target(max_false_reject=0.05)).promise
    assert loose.endswith("Beware: it accepts 98% of the unknown samples.")
    apart = samples(np.arange(100, 200), np.arange(1, 60))
    assert "Beware" not in calibrate(apart, Target(max_false_accept=0.05)).promise
