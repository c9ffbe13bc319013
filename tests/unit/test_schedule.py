from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from worker.schedule import Schedule

MONDAY = datetime(2027, 1, 4, 12, tzinfo=UTC)


def firings(text, count, moment=MONDAY, zone=UTC):
    schedule, times = Schedule.parse(text), []
    for _ in range(count):
        moment = schedule.next_after(moment, zone)
        times.append(moment.astimezone(UTC).strftime("%a %d %H:%M:%S"))
    return times


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 * * * *", ["Mon 04 13:00:00", "Mon 04 14:00:00"]),
        ("30 3 * * 1", ["Mon 11 03:30:00"]),
        ("30 3 * * 0", ["Sun 10 03:30:00"]),
        ("15 30 3 ? * 1", ["Sun 10 03:30:15"]),
        ("0 0 3 ? * 7 *", ["Sat 09 03:00:00"]),
        (
            "0 0 3 ? * 5-7",
            ["Thu 07 03:00:00", "Fri 08 03:00:00", "Sat 09 03:00:00", "Thu 14 03:00:00"],
        ),
        ("0 0 3 ? * wed", ["Wed 06 03:00:00"]),
        ("0 0 3 ? * 2/2", ["Wed 06 03:00:00", "Fri 08 03:00:00", "Mon 11 03:00:00"]),
        ("0 0 3 ? * */3", ["Wed 06 03:00:00", "Sat 09 03:00:00", "Sun 10 03:00:00"]),
        ("0 0 3 ? * 6#3", ["Fri 15 03:00:00"]),
        ("0 0 3 ? * 6L", ["Fri 29 03:00:00"]),
        ("0 0 3 ? * L", ["Sat 09 03:00:00"]),
        ("0 0 3 L * ?", ["Sun 31 03:00:00"]),
        ("0/20 * * * * ?", ["Mon 04 12:00:20", "Mon 04 12:00:40"]),
    ],
)
def test_cron_and_quartz(text, expected):
    assert firings(text, len(expected)) == expected


def test_a_time_that_daylight_saving_repeats_or_skips_fires_once():
    kyiv = ZoneInfo("Europe/Kyiv")
    autumn, spring = datetime(2024, 10, 26, 12, tzinfo=UTC), datetime(2024, 3, 30, 12, tzinfo=UTC)
    assert firings("30 3 * * *", 2, autumn, kyiv) == ["Sun 27 00:30:00", "Mon 28 01:30:00"]
    assert firings("30 3 * * *", 2, spring, kyiv) == ["Sun 31 01:00:00", "Mon 01 00:30:00"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "hourly",
        "61 * * * *",
        "0 0 30 2 *",
        "0 0 3 ? * 0",
        "0 0 3 1 * 2",
        "0 0 3 15W * ?",
        "0 0 3 * * ? 2031",
    ],
)
def test_what_cannot_be_honoured_is_refused(text):
    with pytest.raises(ValueError, match=r"cron|Quartz|honoured|never"):
        Schedule.parse(text)
