"""Turning records into feature rows that a fleet agrees on."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensegate_models.federation.column_statistics import column_stats
from sensegate_models.federation.feature_encoding import FeatureEncoder, NumericColumn, fit_encoder
from sensegate_models.federation.frames import frame_from_columns


def test_sites_agree_on_the_scaling_of_their_pooled_rows_and_leave_out_identifiers():
    values = np.random.default_rng(0).lognormal(3, 2, 300).tolist()
    frame = frame_from_columns(
        {
            "size": values,
            "rate": [1, "inf", None] * 100,
            "proto": ["tcp", "UDP", 6] * 100,
            "address": ["10.0.0.1", "fe80::1", "aa:bb:cc:00:11:22"] * 100,
            "when": ["2024-01-02 10:00", "2/1/2024", "Jan 2, 2024 10:00:01"] * 100,
            "unix": [1.7e9 + n for n in range(300)],
            "uid": [f"C{n}x" for n in range(300)],
        },
        300,
    )
    encoder = fit_encoder(
        column_stats(frame.select(slice(100))) + column_stats(frame.select(slice(100, 300)))
    )
    assert encoder.names == ["rate", "size", "proto"]
    assert encoder.numeric[1].mean == pytest.approx(np.log1p(values).mean())
    assert encoder.numeric[1].std == pytest.approx(np.log1p(values).std())


CELLS = st.one_of(
    st.none(),
    st.floats(),
    st.integers(-(10**400), 10**400),
    st.text(st.characters()),
    st.booleans(),
)


@given(st.lists(CELLS, max_size=30))
def test_any_cells_give_finite_features(cells):
    frame = frame_from_columns({"a": cells, "b": cells[::-1]}, len(cells))
    encoder = fit_encoder(column_stats(frame))
    features = encoder.encode(frame)
    assert features.shape == (len(cells), encoder.width) and np.isfinite(features).all()


def test_each_feature_has_its_name():
    encoder = FeatureEncoder((NumericColumn("a", 0, 1), NumericColumn("b", 0, 1, True)), ("t",))
    (row,) = encoder.encode(frame_from_columns({"a": [np.e - 1], "t": ["tcp"]}, 1))
    named = dict(zip(encoder.feature_names, row.tolist(), strict=True))
    assert (named["a"], named["sin(10*a)"]) == pytest.approx((1, np.sin(10)), abs=1e-3)
    assert (named["b"], named["b is missing"], abs(named["t hash bit 11"])) == (0, 1, 0.5)
