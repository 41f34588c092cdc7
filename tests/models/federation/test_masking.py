"""Masks that cancel in a cohort's sum, the set intersection, and the rounding of what is summed."""

import numpy as np
import pytest

from sensegate_models.federation.cohort_sums import Summand, from_levels, sum_masked, to_levels
from sensegate_models.federation.column_statistics import column_stats
from sensegate_models.federation.feature_encoding import fit_encoder
from sensegate_models.federation.frames import frame_from_records
from sensegate_models.federation.masking import KeyPair, PairwiseMasks, intersection
from sensegate_models.federation.summaries import SharedColumns, cohort_summary, rounded_summary


def cohort(size, nonce=b"n"):
    pairs = [KeyPair(bytes([n]) * 32, "test") for n in range(size)]
    return [PairwiseMasks(own, {pair.public: nonce for pair in pairs}) for own in pairs]


@pytest.mark.parametrize("size", [3, 4, 5])
def test_masks_cancel_only_in_the_whole_sum(size):
    rng = np.random.default_rng(size)
    figures, deltas = rng.integers(-(10**8), 10**8, (size, 4)), rng.normal(0, 1, (size, 999))
    summands = [
        Summand.of(own, to_levels(delta.astype("f4"), size, 1, rng))
        for own, delta in zip(figures.tolist(), deltas, strict=True)
    ]
    sent = [masks.mask(one, 1, b"r") for masks, one in zip(cohort(size), summands, strict=True)]
    totals, levels = sum_masked(sent, 4, 999)
    assert totals == figures.sum(axis=0).tolist()
    expected = deltas.clip(-0.4, 0.4).sum(axis=0)  # so the extremes did not wrap around
    np.testing.assert_allclose(from_levels(levels, size, 1), expected, atol=size * 0.4 / 25)
    with pytest.raises(ValueError, match="do not cancel"):
        sum_masked(sent[1:], 4, 999)
    with pytest.raises(ValueError, match="bytes where"):
        sum_masked([*sent[1:], sent[0][:-1]], 4, 999)


def test_a_mask_is_uniform_and_differs_with_all_that_it_is_bound_to():
    zeros = Summand.of([], np.zeros(20_000, np.int8))
    cases = [(3, b"n", 1, b"r"), (4, b"n", 1, b"r"), (3, b"m", 1, b"r"), (3, b"n", 2, b"r")]
    masks = [
        np.frombuffer(cohort(size, nonce)[0].mask(zeros, sequence, context), np.uint8)
        for size, nonce, sequence, context in [*cases, (3, b"n", 1, b"s")]
    ]
    assert all((masks[0] == other).mean() < 0.01 for other in masks[1:])
    assert np.bincount(masks[0], minlength=256).max() < 130


def test_stochastic_rounding_on_the_shared_scale_is_right_on_average():
    rng = np.random.default_rng(0)
    delta = rng.normal(0, 0.002, 50).astype("f4")
    mean = np.mean([from_levels(to_levels(delta, 3, 1, rng), 3, 1) for _ in range(2000)], axis=0)
    np.testing.assert_allclose(mean, delta, atol=4e-4)


def test_only_what_every_member_offers_can_be_read():
    common = {b"bytes", "größe".encode(), b"x" * 255}
    offers = [common | {b"mine", b"two of us"}, common | {b"two of us"}, common | {b"yours"}]
    for shift in range(3):
        turned = offers[shift:] + offers[:shift]
        parts = [masks.seal(items) for masks, items in zip(cohort(3), turned, strict=True)]
        assert intersection(parts) == common
        assert {len(part.boxes) + len(part.shares) for part in parts} == {32}
        assert b"bytes" not in b"".join(one for part in parts for some in part for one in some)


def stats_of(records):
    return column_stats(frame_from_records(records, list(records[0])))


def test_constant_and_rare_columns_and_values_are_not_offered():
    records = [
        {"size": n, "latitude": 52.52 + n / 1e4, "site": "hq", "rare": n if n < 9 else None}
        | {"proto": "gre" if n == 7 else ("tcp", "udp")[n % 2]}
        for n in range(200)
    ]
    offered = SharedColumns.offered(stats_of(records), ["size", "site"])
    assert offered[:3] == (["size"], ["proto"], ["size"]) and len(offered.categories) == 2
    assert SharedColumns.from_items(offered.items()).items() == offered.items()


@pytest.mark.parametrize("size", [0.01, 1, -300, 1e15])
def test_a_cohorts_rounded_summary_scales_numbers_of_any_size(size):
    rng = np.random.default_rng(0)
    stats = [stats_of([{"x": x} for x in size * rng.lognormal(0, 0.5, 200)])[0] for _ in range(3)]
    figures = [rounded_summary(200, 50, {"x": one}, ["x"], rng.bytes(32)) for one in stats]
    rows, _, columns = cohort_summary(
        np.sum(figures, 0).tolist(), 3, SharedColumns.offered(stats, ())
    )
    (rough,), (exact,) = fit_encoder(columns).numeric, fit_encoder(stats).numeric
    assert rows == pytest.approx(600, rel=0.42) and rough.std == pytest.approx(exact.std, rel=0.5)
    assert abs(rough.mean - exact.mean) < exact.std


def test_one_more_row_seldom_changes_a_summary():
    rng = np.random.default_rng(0)
    records = [{"size": size} for size in rng.lognormal(8, 2, 500).tolist()]
    before, after = ({"size": stats_of(rows)[0]} for rows in (records, [*records, {"size": 7e6}]))
    changed = [
        rounded_summary(500, 100, before, ["size"], secret)
        != rounded_summary(501, 101, after, ["size"], secret)
        for secret in (rng.bytes(32) for _ in range(200))
    ]
    assert np.mean(changed) < 0.2
