"""Finding out how high each RabbitMQ job queue's priorities go, so that `why` can say when a bump was in vain."""

import time

from rules_engine.errors import BrokerUnavailable
from rules_engine.ledger import Ledger
from rules_engine.ledger.story import QUEUE_TOP
from rules_engine.queues.broker import Broker
from rules_engine.queues.rabbitmq import RabbitPublisher

_ASK_AGAIN = 6 * 3600  # Each question leaves a line in the broker's log.


class QueueTops:
    def __init__(self, ledger: Ledger, broker: Broker) -> None:
        self._ledger, self._broker = ledger, broker
        self._asked: dict[str, float] = {}

    def work(self) -> None:
        with self._ledger.read() as tx:
            used = tx.rows(
                """SELECT DISTINCT queue FROM lanes WHERE
                   (SELECT max(sent_at) FROM outbox WHERE lane = lanes.id AND sent_at IS NOT NULL) > ?""",
                tx.now - _ASK_AGAIN,
            )
        publisher, now = RabbitPublisher(self._broker), time.monotonic()
        try:
            for (queue,) in used:
                if self._asked.get(queue, now) <= now:
                    top = publisher.top_priority(queue)
                    self._ledger.keep(QUEUE_TOP + queue, b"" if top is None else b"%d" % top)
                    self._asked[queue] = now + _ASK_AGAIN
        except BrokerUnavailable:
            pass  # Intake and dispatch report that.
        finally:
            publisher.close()
