"""What the timer, the meter and the checks rely on in every kind of Memory.

Each kind lays out three buffers of 100 floats: an input, an output, and one changed in place.
"""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

import ciq
from ciq.capture import format
from ciq.capture.outputs import Output
from ciq.capture.restored import RestoredMemory
from ciq.capture.store import name_of
from ciq.measure import hardware
from ciq.measure.arena import Arena
from ciq.measure.arguments import Arguments, Signature, as_bytes
from ciq.measure.device import Comparison
from ciq.measure.launch import Launch
from ciq.ptx.entry import Slot

X = np.arange(100, dtype=np.float32)
LAUNCH = Launch((2, 1, 1), (32, 1, 1), 16, cooperative=True)
FREE_ADDRESSES = count(0x7000 << 32, 1 << 30)


def arrays(device, copies):
    values = [X, ciq.Out(np.empty_like(X)), ciq.InOut(-X)]
    signature = Signature("k", [Slot("p", "u", 8, 1)] * 3, None)
    return Arena(device, Arguments(values, signature), copies)


def captured(device, copies):
    """Its output held the tests' poison before the launch."""
    chunks = {name_of(data): data for data in (X.tobytes(), b"\x7e" * X.nbytes, (-X).tobytes())}
    x, empty, negated = chunks
    start = next(FREE_ADDRESSES)
    states = enumerate([(x, x), (empty, x), (negated, x)])
    buffers = [
        format.Memory(address=start + 512 * at, size=X.nbytes, before=[before], after=[after])
        for at, (before, after) in states
    ]
    launch = format.SavedLaunch.model_construct(buffers=buffers, variables={})
    outputs = {start + 512: Output("y", False, "float32"), start + 1024: Output("z", True, "")}
    parameters = tuple(each.address.to_bytes(8, "little") for each in buffers)
    device.map(launch.spans)
    memory = RestoredMemory(device, launch, parameters, outputs, chunks.get)
    memory.attach()
    return memory


@pytest.fixture(
    params=[(arrays, 1), (arrays, 4), (captured, 1)], ids=lambda p: f"{p[0].__name__}-{p[1]}"
)
def memory(request, gpu):
    kind, copies = request.param
    made = kind(hardware.find_gpu().open(), copies)
    yield made
    made.release()


def contents(memory, copy):
    spans = ((memory.address(buffer, copy), X.nbytes) for buffer in memory.buffers)
    return [memory.device.download(*span).tobytes() for span in spans]


def is_original(memory, copy):
    return contents(memory, copy)[::2] == [X.tobytes(), (-X).tobytes()]


def overwrite(memory, position, copy):
    memory.device.fill(memory.address(memory.buffers[position], copy) + 40, 1, 4)


@pytest.mark.parametrize("placement", [0, 3])
def test_each_copy_has_the_inputs_and_a_launch_that_points_at_it(memory, placement):
    memory.bind(LAUNCH, 0)
    memory.move(placement)
    seen = set()
    for copy in range(memory.copies):
        bound = memory.bind(LAUNCH, copy)
        addresses = [int.from_bytes(data, "little") for data in bound.parameters]
        assert addresses == [memory.address(buffer, copy) for buffer in memory.buffers]
        assert replace(bound, parameters=()) == LAUNCH
        assert is_original(memory, copy) and not memory.trespass(copy)
        seen.update(addresses)
    assert len(seen) == 3 * memory.copies


def test_restoring_works_in_a_graph_and_leaves_the_outputs(memory):
    last = memory.copies - 1
    assert memory.in_place == [memory.buffers[2]]
    graph = memory.device.capture(lambda: memory.restore(last))
    overwrite(memory, 1, last)
    overwrite(memory, 2, last)
    output = contents(memory, last)[1]
    assert not is_original(memory, last) and not memory.trespass(last)
    graph()
    assert is_original(memory, last) and contents(memory, last)[1] == output


def test_poison_covers_only_what_a_launch_must_fill(memory):
    overwrite(memory, 1, 0)
    memory.poison(0, 0x7E)
    assert contents(memory, 0)[1] == b"\x7e" * X.nbytes
    assert is_original(memory, 0) and not memory.trespass(0)


def test_a_changed_input_is_named_in_its_own_copy_until_it_is_filled_again(memory):
    last = memory.copies - 1
    overwrite(memory, 0, last)
    assert memory.buffers[0].label in memory.trespass(last)
    assert not any(map(memory.trespass, range(last)))
    memory.fill()
    assert is_original(memory, last) and not memory.trespass(last)


def test_a_comparison_starts_at_an_offset_in_the_buffer(memory):
    want, last = memory.device.allocate(X.nbytes), memory.copies - 1
    memory.device.upload(want, as_bytes(-X[2:]))
    comparison = Comparison(8, want, 98, "float32", 4)
    assert not memory.compare(memory.buffers[2], last, comparison).count
    overwrite(memory, 2, last)
    found = memory.compare(memory.buffers[2], last, comparison)
    assert (found.count, found.first) == (1, 8)
    memory.device.free(want)
