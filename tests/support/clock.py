"""Time that moves only when a test says so."""


class Clock:
    def __init__(self, now=1_799_031_600.0):  # 2027-01-04 03:00 UTC
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds
        return self.now
