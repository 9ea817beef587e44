"""The arithmetic behind restoring and weighting saved launches, and the store."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ciq.capture.store import Store
from ciq.capture.weights import seconds_stood_for
from ciq.measure.addresses import covering

quick = settings(max_examples=40)


@quick
@given(st.lists(st.tuples(st.integers(0, 200), st.integers(1, 40))))
def test_spans_cover_just_the_pages_in_use_and_split_no_buffer(places):
    spans = covering(places, 16)
    pages = [page for at, size in spans for page in range(at // 16, (at + size) // 16)]
    assert pages == sorted({byte // 16 for at, size in places for byte in range(at, at + size)})
    for at, size in places:
        assert any(start <= at and at + size <= start + length for start, length in spans)


@quick
@given(st.lists(st.floats(0, 20), min_size=1, max_size=5).map(sorted))
def test_saved_launches_share_their_shapes_time(times):
    records = {"r": SimpleNamespace(tallies=[SimpleNamespace(seconds=10.0)])}
    launches = {
        str(number): SimpleNamespace(record="r", tally=0, number=number, seconds_before=before)
        for number, before in enumerate(times)
    }
    seconds = seconds_stood_for(launches, records)
    assert min(seconds.values()) >= 0 and sum(seconds.values()) == pytest.approx(10)


@quick
@given(st.lists(st.binary(max_size=2)), st.data())
def test_the_store_holds_each_content_once(contents, data):
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        names = {store.put(content): content for content in contents}
        kept = {name for name in names if data.draw(st.booleans())}
        store.keep_only(kept)
        assert {file.name for file in Path(folder).iterdir()} == kept
        assert all(store.get(name) == names[name] for name in kept)
        assert store.size == sum(len(names[name]) for name in kept)
