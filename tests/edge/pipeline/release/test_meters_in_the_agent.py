"""A running agent's hourly energy is right through glitches, outages and crashes."""

from contextlib import closing

import pytest

from support.privacy import HOUR, T0
from support.timing import Gateway


@pytest.mark.parametrize("crash_at", [None, 111, 121, 301])
def test_glitches_and_a_crash_move_no_hour_and_every_reading_is_counted(tmp_path, crash_at):
    wrong = {110: 0, 170: 731_004.2} | dict.fromkeys(range(240, 360, 10), 0)
    with closing(Gateway(tmp_path)) as gateway:
        gateway.clock.synchronized = True
        gateway.start(T0)
        for minute in range(420):
            gateway.run_until(T0 + 60 * minute)
            if minute == crash_at:
                gateway.stop(crash=True)
                gateway.start()
            if minute % 10 == 0:
                gateway.send({"total_kwh": wrong.get(minute, round(2750 + minute / 50, 3))})
        gateway.run_until(T0 + 8 * HOUR)
        assert dict(gateway.hours()) == pytest.approx({0: 1.0} | dict.fromkeys(range(1, 7), 1.2))
        assert gateway.counts().withheld == len(wrong)
