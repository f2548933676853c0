from tests.engine.simulation.world import simulate


def test_a_thousand_seeds():
    seen = simulate(range(1000))
    for rare in ("holds", "CircuitOpenError", "MailboxFullError", "NodeHungError", "RestartLimitError"):
        assert seen[rare] > 20, f"the simulation hardly reaches {rare}"


def test_a_seed_repeats_exactly():
    assert simulate(range(30)) == simulate(range(30))
