from benchmarks import report


def measured(case, side, seconds, rescued=False):
    about = {"group": "g", "peer": "p", "target": "t", "quality": 0.5, "rescued": rescued}
    return {"extra_info": {**about, "case": case, "side": side}, "stats": {"min": seconds}}


def test_the_mean_leaves_rescued_fits_out_and_uses_the_fastest_peer():
    runs = [measured(case, "fastsgd", 1.0, rescued=case == "d") for case in "abcd"]
    runs += [
        measured(case, "peer", seconds)
        for case, seconds in zip("abcd", (2, 4, 99, 1000), strict=True)
    ]
    text = report.markdown(*report.collect([*runs, measured("c", "peer: other", 8.0)]))
    assert "Geometric mean 4.0x, lowest 2.0x" in text
    assert "d (rescued)" in text


def test_only_a_large_fall_is_a_regression():
    saved, now = {"g": {"a": 9.0, "b": 9.0}}, {"g": {"a": 5.0, "b": 7.0, "new": 1.0}}
    assert report.regressions(now, saved) == ["g: a: 5.0x, was 9.0x"]
