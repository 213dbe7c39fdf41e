import msgspec

from rules_engine.celery import wire
from rules_engine.policy.actions import redrive
from tests.support.rig import Rig, event, rule


def test_a_shadow_engine_ends_a_waiting_task_and_sends_nothing_else(ledger_url, clock):
    rig = Rig(ledger_url, clock, [rule(when="boom", backoff={"initial": "1h"})], shadow=True)
    message = {
        "body": msgspec.to_builtins(b'"the body"'),
        "headers": {"task": "app.work", "id": "task"},
        "content_type": "application/json",
        "content_encoding": "utf-8",
    }
    with rig.ledger:
        rig.report(event("task", celery={"plugin": wire.VERSION, "fingerprint": "f", "message": message}))
        rig.report(event("plain"), event("job", error="unknown"))
        rig.act(redrive, after_attempt=1)
        assert rig.send() == ["the body"]
        assert [line.kind for line in rig.story("task").timeline] == ["retry", "ending"]
