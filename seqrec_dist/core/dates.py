"""ISO dates as microseconds since 1970, and back. A date without a zone is in UTC."""

from datetime import UTC, datetime, timedelta

from seqrec_dist.errors import UserError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def microseconds(date: str) -> int:
    parsed = datetime.fromisoformat(date)
    return (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def iso_date(since_1970: int) -> str:
    return (_EPOCH + timedelta(microseconds=since_1970)).isoformat()


def check(key: str, date: str | None) -> None:
    try:
        if date is not None:
            microseconds(date)
    except ValueError as error:
        raise UserError(f"{key}={date} is not a date like 2024-06-01T12:00.") from error
