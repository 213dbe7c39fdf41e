"""From the events queue to the engine: whatever has arrived is one batch, one commit and one acknowledgement."""

from rules_engine.daemon.engine import Engine
from rules_engine.queues.broker import Broker
from rules_engine.queues.sending import Inbox

_WAIT = 0.25


class Intake:
    def __init__(self, engine: Engine, broker: Broker, queue: str) -> None:
        self._engine, self._broker, self._queue = engine, broker, queue
        self._inbox: Inbox | None = None
        self.listening = False

    def work(self) -> float:
        try:
            self._inbox = self._inbox or self._broker.inbox(self._queue)
            if messages := self._inbox.receive(_WAIT if self.listening else 0.01):
                self._engine.take(messages)
                self._inbox.acknowledge()
        except BaseException:
            self.close()  # The broker hands the batch out again, perhaps to a healthier replica.
            raise
        self.listening = True
        return 0

    def close(self) -> None:
        inbox, self._inbox, self.listening = self._inbox, None, False
        if inbox:
            inbox.close()
