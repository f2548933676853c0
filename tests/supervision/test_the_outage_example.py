from actorgraph.testing import FakeClock
from examples import outage


def test_it_retries_opens_falls_back_probes_and_recovers(capsys):
    outage.main(FakeClock(skip_waits=True, patience=30))
    assert [line.partition(":")[2].strip() for line in capsys.readouterr().out.splitlines()] == [
        "call -> 42 (live)",
        "call, retry, call -> 42 (live)",
        "call, retry, call, fallback -> 40 (stale)",
        "call, retry, call, circuit opens, fallback -> 40 (stale)",
        "fallback -> 40 (stale)",
        "call, retry, call, circuit opens, fallback -> 40 (stale)",
        "call, circuit closes -> 42 (live)",
        "call -> 42 (live)",
    ]
