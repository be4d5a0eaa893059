from benchmarks import report
from benchmarks.contest import race


def measured(case, quality=0.5, **seconds):
    sides = {
        side.replace("_", ": "): {"seconds": time, "quality": quality, "rescued": False}
        for side, time in {"fastsgd": 1.0, **seconds}.items()
    }
    return {"extra_info": {"title": "g", "peer": "p", "note": "", "case": case, "sides": sides}}


def test_the_mean_leaves_diverged_peers_out_and_uses_the_fastest():
    runs = [
        measured("a", peer=2.0),
        measured("b", peer=4.0),
        measured("c", peer=99.0, peer_other=8.0),
    ]
    text = report.markdown(*report.collect([*runs, measured("d", -1e20, peer=1000.0)]))
    assert "Geometric mean 4.0x, lowest 2.0x" in text


def test_sides_get_a_warm_up_and_the_same_rounds_in_turn():
    calls = []
    race({side: lambda side=side: calls.append(side) for side in "ab"}, 0.0)
    assert "".join(calls) == "ab" * 4


def test_only_a_large_fall_is_a_regression():
    saved, now = {"g": {"a": 9.0, "b": 9.0}}, {"g": {"a": 5.0, "b": 7.0, "new": 1.0}}
    assert report.regressions(now, saved) == ["g: a: 5.0x, was 9.0x"]


def test_the_summary_names_every_case_that_is_slower_than_its_peer():
    runs = [measured("quick", peer=18.0), measured("slow", peer=0.5)]
    overview, slower = report.summary(*report.collect(runs)).split("## Slower than the peer")
    assert "3.0x" in overview
    assert "0.50x: slow" in overview
    assert "g: slow" in slower
    assert "quick" not in slower
