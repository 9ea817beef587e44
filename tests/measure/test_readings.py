"""The methods of measurement, against the fake GPU, whose true time and power are known."""

import itertools
from pathlib import Path

import fake_gpu as fake
import numpy as np
import pytest
from measure_support import case, inputs, tune, twice

import ciq
from ciq.core import conditions
from ciq.core.errors import TrialError
from ciq.measure import hardware, timing
from ciq.measure.arena import Arena, copies_for
from ciq.measure.arguments import Arguments, Signature
from ciq.measure.check import Checker, Tolerance
from ciq.measure.energy import Meter
from ciq.ptx.entry import Slot
from ciq.tuning.fitting import fit


def arguments(*arrays):
    return Arguments(arrays, Signature("k", [Slot("p", "u", 8, 1)] * len(arrays), None))


def busy_loop(device, seconds, watts=300, copies=2, visits=None):
    def work(copy):
        if visits is not None:
            device.enqueue(lambda: visits.append(copy))
        device.enqueue(lambda: device.occupy(seconds, watts))

    return timing.Loop(Arena(device, arguments(np.zeros(8)), copies), work, seconds, restore=True)


@pytest.mark.parametrize("step", [0.02, 0.1, 0.25])
@pytest.mark.parametrize("seconds", [5e-6, 1e-3, 0.07, 0.4])
def test_power_is_right_whatever_the_step_and_the_kernel(monkeypatch, step, seconds):
    monkeypatch.setattr(fake, "STEP", step)
    device = fake.FakeDevice()
    device.occupy(0.23, 700)  # Another kernel, just before.
    device.wait(device.mark())
    reading = Meter(device.energy).read(busy_loop(device, seconds), window=0.19)
    assert reading.watts == pytest.approx(300, rel=0.016)
    assert reading.period == pytest.approx(seconds)
    assert reading.seconds == pytest.approx(seconds)


def test_a_counter_that_stands_still_is_an_error_and_not_zero_energy():
    device = fake.FakeDevice()

    def stuck():
        device.clock += 0.01
        return 5.0

    with pytest.raises(TrialError, match="stood still"):
        Meter(stuck).read(busy_loop(device, 1e-3), window=0.1)


@pytest.mark.parametrize("seconds", [1e-5, 1e-2])
def test_launches_take_the_copies_in_turn(seconds):
    device, visits = fake.FakeDevice(), []
    timing.runtime(busy_loop(device, seconds, copies=4, visits=visits), 0.1, 0.1)
    assert visits == [number % 4 for number in range(len(visits))]
    assert len(visits) > 8


@pytest.mark.parametrize("size", [100_000, 10**6, 10**8])
def test_the_other_copies_overflow_the_cache(size):
    copies = copies_for(arguments(np.empty(size, np.uint8)), l2_bytes=50 << 20)
    assert (copies - 1) * size >= 3 * (50 << 20) > (copies // 2 - 1) * size


@pytest.mark.parametrize(("size", "alignment"), [(1001, 512), (3 << 20, 2 << 20)])
def test_arrays_are_aligned_as_by_cuda_malloc_and_lie_between_guards(size, alignment):
    device = fake.FakeDevice()
    arena = Arena(device, arguments(ciq.Out(np.zeros(size, np.uint8))), 2)
    for copy, offset in itertools.product(range(2), (-4096, -1, size, size + 4095)):
        address = arena.address(arena.buffers[0], copy)
        assert address % alignment == 0 and not arena.trespass(copy)
        device.fill(address + offset, 0, 1)
        assert "wrote outside" in arena.trespass(copy) and not arena.trespass(1 - copy)
        arena.move(offset)
    arena.release()
    assert not device.memory


def test_each_confirming_round_has_its_own_placement_which_the_finalists_share(monkeypatch):
    class Placed(fake.FakeGpu):
        def open(self):
            device = super().open()
            twin = device.twice

            def placed(kernel, launch, x, y, n):
                twin(kernel, launch, x, y, n)
                apart = int.from_bytes(y, "little") - int.from_bytes(x, "little")
                return 1 + apart // 512 % 16 / 1000

            device.twice = placed
            return device

    monkeypatch.setattr(hardware, "find_gpu", Placed)
    with fit(twice(params={"WORK": [40000, 20000]}), [], ["runtime"]) as fitting:
        quick, *slow = (c.readings["runtime"] for c in fitting.measure([(1,), (0,), (0,)]))
    assert max(quick) > 1.001 * min(quick)
    assert np.divide(slow, quick) == pytest.approx(2)


class Capped(fake.FakeGpu):
    """Where a kernel of WORK 20000 has run for 80 ms without a rest, the clock falls by a tenth."""

    def open(self):
        device = super().open()
        twin, device.slowed = device.twice, False

        def throttled(kernel, *arguments):
            twin(kernel, *arguments)
            hungry = kernel.seconds == pytest.approx(20000 * fake.SECONDS_A_WORK)
            device.slowed |= hungry
            return 1.1 if hungry and kernel.launches * kernel.seconds > 0.08 else 1

        device.twice = throttled
        return device

    def watch(self, idle=0):
        return lambda: [conditions.POWER_CAPPED] * self.device.slowed


@pytest.mark.parametrize(
    ("works", "searched"), [([20000, 21000], [22000, 21000]), ([21000, 20000], [21000, 20000])]
)
def test_at_the_power_limit_a_kernel_is_judged_at_its_own_clock(monkeypatch, works, searched):
    monkeypatch.setattr(hardware, "find_gpu", Capped)
    run = tune(twice(params={"WORK": works}))
    assert list(run.trials["runtime"] / fake.SECONDS_A_WORK) == pytest.approx(searched)
    assert list(run.front["WORK"]) == [21000]
    (hungry,) = (f for f in run.record.finalists if f.trial == works.index(20000))
    assert hungry.measurements["runtime"].value == pytest.approx(22000 * fake.SECONDS_A_WORK)


def test_a_search_does_not_settle_a_kernel_that_the_power_limit_does_not_slow(fake_gpu, tmp_path):
    fake_gpu(disturbances=(conditions.POWER_CAPPED,))
    job = twice().prepare("runtime", tmp_path)
    build, bench = job.builder.build(job.pack({}), False), job.measurer
    bench.start()

    def seconds(confirming):
        start = fake.FakeGpu.device.now()
        bench.measure(build, confirming)
        return fake.FakeGpu.device.now() - start

    assert seconds(False) < 0.05 and seconds(True) > 0.1


@pytest.mark.parametrize("flags", [(), (conditions.POWER_CAPPED,)])
def test_the_schedule_knows_of_the_power_limit_before_any_reading(fake_gpu, flags):
    fake_gpu(disturbances=flags)
    with ciq.TuningProblem(twice(), "runtime", workers=1) as problem:
        problem.evaluator.pipeline.close()  # It waits for the thread that tells.
        assert problem.evaluator.pipeline.costs().capped == bool(flags)


@pytest.mark.parametrize(
    ("seconds", "best", "spent"), [(1e-3, 1e-3, 0.1), (1e-3, 5e-4, 0.003), (0.2, 0.2, 0)]
)
def test_a_clear_loser_and_a_long_kernel_need_no_settling(seconds, best, spent):
    device = fake.FakeDevice()
    loop, start = busy_loop(device, seconds), device.now()
    loop.settle(0.1, best)
    assert device.now() - start == pytest.approx(spent, abs=0.0011) and not loop.samples


def test_a_clear_loser_is_timed_briefly():
    spent = []
    for best in (1e-3, 5e-4):
        device = fake.FakeDevice()
        assert timing.runtime(busy_loop(device, 1e-3), 0.05, 0.1, best) == pytest.approx(1e-3)
        spent.append(device.now())
    assert spent[1] < spent[0] - 0.04


def test_slow_restoring_does_not_prolong_a_timing_without_end(monkeypatch):
    monkeypatch.setattr(fake, "COPY_SECONDS", 4e-3)
    device = fake.FakeDevice()
    arena = Arena(device, arguments(ciq.InOut(np.zeros(8))), 2)
    loop = timing.Loop(
        arena, lambda copy: device.enqueue(lambda: device.occupy(5e-6, 1)), 5e-6, True
    )
    assert timing.runtime(loop, 0.03, 0.06) == pytest.approx(5e-6)
    assert device.now() < 0.4


def test_energy_that_would_drown_in_restoring_is_refused(fake_gpu):
    fake_gpu()
    workload = case("grow", defines={"WORK": 300}, args=[ciq.InOut(np.zeros(1024, "f4"))])
    with pytest.raises(ciq.CiqError, match="its energy cannot be measured"):
        tune(workload, "energy")


def test_one_glitch_of_the_default_does_not_switch_the_check_off():
    device = fake.FakeDevice()
    arena = Arena(device, arguments(ciq.Out(np.zeros(64, np.float16))), 1)
    launches = itertools.count()

    def run(copy):
        values = device.view(arena.address(arena.buffers[0], copy), 64, np.float16)
        values[:] = 1
        values[0] = 50 if next(launches) == 3 else 1

    (limits,) = Checker(arena, run, None, Tolerance()).tolerances().values()
    assert limits == pytest.approx({"rtol": 0.05, "atol": 0.05})


def test_a_search_reports_the_true_runtime_and_energy(fake_gpu):
    fake_gpu()
    run = tune(twice(params={"WORK": [20000, 500000]}), ["runtime", "energy"])
    seconds = np.array([20000, 500000]) * fake.SECONDS_A_WORK
    assert list(run.trials["runtime"]) == pytest.approx(seconds)
    assert list(run.trials["energy"]) == pytest.approx(seconds * fake.KERNEL_WATTS, rel=0.035)
    assert run.front["energy"][0] == pytest.approx(seconds[0] * fake.KERNEL_WATTS, rel=0.01)


def test_without_a_counter_energy_is_absent_with_the_reason(fake_gpu):
    fake_gpu(has_counter=False)
    with ciq.TuningProblem(twice(), workers=1) as problem:
        assert [objective.name for objective in problem.objectives] == ["runtime", "compile_time"]
        assert "energy is not measured: NVML cannot" in problem.evaluator.job.notes[0]
    with pytest.raises(ciq.CiqError, match="energy counter: Not Supported"):
        tune(twice(), "energy", out="run")
    assert not Path("run").exists()


def test_a_shared_or_throttled_gpu_is_flagged(fake_gpu):
    fake_gpu(disturbances=(conditions.SHARED, conditions.POWER_CAPPED))
    run = tune(twice(args=inputs(np.random.default_rng(0))))
    assert list(run.trials["shared_gpu"]) == [1]
    assert "shared_gpu" not in run.front
    shared, capped = run.record.notes[-2:]
    assert shared.startswith("in 1 of 1 trials and 8 of 8 confirming readings, another process")
    assert capped.endswith("its power limit")


def test_only_notable_drift_is_noted():
    assert conditions.notes([{"drift": 0.01}, {}], [{}]) == []
    assert "-5.0%" in conditions.notes([{"drift": 0.01}, {"drift": -0.05}], [])[0]


@pytest.mark.gpu
def test_another_process_on_the_real_gpu_is_flagged():
    with ciq.TuningProblem(twice(), "runtime", workers=1):
        assert any("another process" in note for note in tune(twice()).record.notes)
