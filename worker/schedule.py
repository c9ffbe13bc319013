"""Five-field cron and Quartz schedules."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Self

from cronsim import CronSim, CronSimError

_DAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


@dataclass(frozen=True)
class Schedule:
    cron: str
    """In cron's dialect, where Sunday is 0, with an optional first field for seconds."""

    @classmethod
    def parse(cls, text: str) -> Self:
        fields = text.upper().split()
        if len(fields) not in (5, 6, 7):
            raise ValueError(f"{text!r} is neither cron (5 fields), Quartz (6 or 7) nor `off`")
        schedule = cls(" ".join(fields if len(fields) == 5 else _from_quartz(fields)))
        try:
            schedule.next_after(datetime.now(UTC), UTC)
        except CronSimError as error:
            raise ValueError(f"{text!r} cannot be honoured: {str(error).lower()}") from None
        except StopIteration:
            raise ValueError(f"{text!r} never fires") from None
        return schedule

    def next_after(self, moment: datetime, zone: tzinfo) -> datetime:
        return next(CronSim(self.cron, moment.astimezone(zone)))


def _from_quartz(fields: list[str]) -> list[str]:
    second, minute, hour, day, month, weekday, *year = fields
    day, weekday = ("*" if field == "?" else field for field in (day, weekday))
    if year not in ([], ["*"]):
        raise ValueError("a Quartz year other than * cannot be honoured")
    if "*" not in (day, weekday):
        raise ValueError(
            "Quartz takes a day of the month or a day of the week; write ? for the other"
        )
    return [
        second,
        minute,
        hour,
        day,
        month,
        ",".join(map(_weekday_from_quartz, weekday.split(","))),
    ]


def _weekday_from_quartz(term: str) -> str:
    if term == "L":  # alone, it is the last day of the week
        return "6"
    days, modifier = re.split("(?=[/#L]|$)", term, maxsplit=1)
    bounds = [_day_number(day) for day in days.split("-")] if days != "*" else ["*"]
    if modifier.startswith("/") and days != "*" and len(bounds) == 1:
        bounds.append("6")  # cron would run on to 7, which is Sunday again
    return "-".join(bounds) + modifier


def _day_number(day: str) -> str:
    if day in _DAYS:
        return str(_DAYS.index(day))
    if day in tuple("1234567"):
        return str(int(day) - 1)
    raise ValueError(f"{day!r} is no Quartz day of the week: those run from 1 (SUN) to 7 (SAT)")
