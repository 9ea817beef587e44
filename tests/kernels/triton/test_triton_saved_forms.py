"""The forms in which a Triton kernel's constants, tensors and swap are saved."""

import json
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ciq
from ciq.kernels.triton.captured import plain, tensors
from ciq.kernels.triton.captured.swap import Swap

constants = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers(), inner),
    max_leaves=6,
)


@settings(max_examples=50)
@given(constants)
def test_a_saved_constant_keeps_its_type_and_its_value(value):
    assert repr(plain.loads(plain.dumps(value, []), [])) == repr(value)


@pytest.mark.parametrize("value", [["library", "os", "system"], ["call", "print"], {"a": 1}])
def test_a_saved_launch_names_only_known_kinds_and_libraries(value):
    with pytest.raises(ciq.CiqError, match="is no value of a kernel's"):
        plain.loads(json.dumps({"value": value, "table": []}), [])


views = st.tuples(
    st.integers(0, 40), st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=3)
)


@settings(max_examples=40)
@given(st.lists(views, min_size=1, max_size=4), st.sampled_from([torch.uint8, torch.float32]))
def test_saved_tensors_keep_their_values_alignment_and_overlaps(layouts, dtype):
    base = torch.arange(1, 200).to(dtype)
    given = {
        f"t{n}": base.as_strided([size for size, _ in axes], [step for _, step in axes], start)
        for n, (start, axes) in enumerate(layouts)
    }
    live = tensors.Regions(dict.fromkeys(given, "*"), given)
    regions = list(map(tensors.region_of, live.read()))
    saved = {name: tensors.restored(place, regions) for name, place in live.arguments.items()}
    filled = [(given[name], saved[name]) for name in given if given[name].numel()]
    for tensor, flat in filled:
        assert torch.equal(flat.as_strided(tensor.shape, tensor.stride()), tensor)
        assert flat.data_ptr() % 16 == tensor.data_ptr() % 16
        for other, its in filled:
            if 0 <= (apart := other.data_ptr() - tensor.data_ptr()) < flat.nbytes:
                assert its.data_ptr() - flat.data_ptr() == apart


@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(1, 3), st.sets(st.sampled_from("vmg")))
def test_a_swaps_guard_passes_just_the_launches_of_which_its_facts_are_true(n, m, x, kinds):
    facts = {"n": 2} if "v" in kinds else {}, {"m": 4} if "m" in kinds else {}
    swap = Swap("k", "", *facts, [[2, 1, 1]] * ("g" in kinds), [], [], [], "", {}, {}, b"\xff")
    Path("k.swap").write_bytes(swap.encode())
    true = {"v": n == 2, "m": m % 4 == 0, "g": x == 2}
    fits = Swap.read(Path("k.swap")).guard(["m", "x", "n"], 3)
    assert fits((x, 1, 1, m, None, n)) == all(true[kind] for kind in kinds)
