"""A steady rate, kept as one number: the moment at which the next may go."""

# Unused time counts for this long, which is longer than the dispatcher ever sleeps.
_CREDIT = 0.25


def may_go(next_at: float, per_second: float, now: float) -> int:
    return 0 if now < next_at else int((now - max(next_at, now - _CREDIT)) * per_second) + 1


def after_sending(next_at: float, per_second: float, now: float, count: int) -> float:
    return max(next_at, now - _CREDIT) + count / per_second
