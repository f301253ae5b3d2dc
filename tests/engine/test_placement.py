"""GPU placement, on logical GPUs: Ray schedules them as real ones, while torch stays on the CPU."""

import os
import threading

import pytest
import ray
import torch
from hypothesis import given
from hypothesis import strategies as st

import causalarena
from causalarena import InfrastructureError
from causalarena.execution import dispatch, placement
from causalarena.execution.connection import local_ray
from causalarena.execution.placement import FOR_GPU_FITS, RESERVED_LABEL, ReservedNode, Resources

PROBE = """
    import os, time
    from causalarena import Estimate, Estimator
    from toys import Draws

    class Probe(Estimator[Draws]):
        name = "probe"
        estimands = ("mean",)
        gpus = 0.25
        seconds: float = 0

        def estimate(self, data, context):
            began = time.time()
            time.sleep(self.seconds)
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", "9")
            seen = {"visible": float(visible.replace(",", ".5") or -1), "pid": os.getpid()}
            return Estimate("mean", 1.0, diagnostics={"began": began, "ended": time.time(), **seen})

    class Hungry(Probe):
        name = "hungry"

        def estimate_many(self, datasets, contexts):
            import torch
            if len(datasets) > 5:
                raise torch.OutOfMemoryError("CUDA out of memory")
            return [Estimate("mean", data.y.mean(), diagnostics={"stack": len(datasets)}) for data in datasets]
"""


@pytest.fixture
def probed(study):
    study.write("probe.py", PROBE)

    def run(estimators, replicates, **options):
        study.sweep(estimators, replicates=replicates, plugins="[toys.py, probe.py]")
        fits = study.run(**{"workers": None} | options).export()
        return fits.rename(columns=lambda column: column.removeprefix("diagnostic."))

    return run


def most_at_once(fits):
    return max(((fits.began <= moment) & (moment < fits.ended)).sum() for moment in fits.began)


def test_four_quarters_share_a_gpu_and_a_fifth_waits(probed, caplog):
    with local_ray(cpus=8, gpus=1):
        fits = probed("[probe: {seconds: 3}]", 9)
    assert most_at_once(fits) == fits.pid.nunique() == 4
    assert (set(fits.visible), set(fits.device)) == ({0}, {"cpu"})
    assert "torch cannot use" in caplog.text


def test_workers_stay_on_their_gpu_and_cpu_fits_see_none(probed, study):
    with local_ray(cpus=3, gpus=2):
        fits = probed("[probe: {seconds: 1.1, gpus: 1, label: gpu}, probe: {gpus: 0, label: cpu}]", 8)
        on_gpu, on_cpu = fits[fits.label == "gpu"], fits[fits.label == "cpu"]
        assert sorted(on_gpu.groupby("pid").visible.unique().map(list)) == [[0], [1]]
        assert set(on_cpu.visible) == {-1}
        mixed = "[probe: {seconds: 0.3, label: gpu}, probe: {seconds: 0.4, gpus: 0, label: cpu}]"
        assert most_at_once(probed(mixed, 4, workers=1, out=study.folder / "limited")) == 1
        assert set(probed("[probe]", 2, gpus="off", out=study.folder / "off").visible) == {-1}
        assert set(probed("[probe: {gpus: 4}]", 1, out=study.folder / "four").visible) <= {0.51, 1.5}


def test_a_gpu_worker_that_dies_is_replaced_and_cpu_work_gets_its_turn(probed):
    with local_ray(cpus=1, gpus=1):
        fits = probed("[faulty: {how: die, above: 2.0, gpus: 0.5}, mean]", 16)
    faulty = fits[fits.estimator == "faulty"]
    assert list(faulty.status == "crashed") == list(fits[fits.estimator == "mean"]["first"] > 2.0)
    assert set(faulty.status) == {"ok", "crashed"}


def test_a_stack_that_runs_out_of_memory_is_halved(probed):
    fits = probed("[hungry]", 20, workers=0, gpus="off")
    assert (set(fits.status), set(fits["stack"])) == ({"ok"}, {4})


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.parametrize("workers", [0, 1])
def test_requiring_a_gpu_on_a_machine_without_one_fails_at_once(probed, workers):
    with pytest.raises(InfrastructureError, match=r"asks for 0\.25 and this machine has 0"):
        probed("[probe]", 1, gpus="require", workers=workers)


def test_a_gpu_node_is_waited_for_and_if_reserved_takes_no_cpu_fits(probed, study, caplog, monkeypatch):
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    with monkeypatch.context() as patch:  # so that local_ray's quiet settings also hold for the nodes
        start = ray.init
        patch.setattr(ray, "init", lambda *_, **__: (cluster.add_node(num_cpus=0), start(cluster.address)))
        try:
            with local_ray(cpus=1):
                cpu_node = cluster.add_node(num_cpus=1)
                with pytest.raises(InfrastructureError, match=r"no node with 0\.25 GPU and 1 CPU came within 1 s"):
                    probed("[probe]", 1, gpus="require", wait=1)
                assert "Waiting up to 1 s" in caplog.text
                # A node arrives once the run says that it is waiting.
                node = {"num_cpus": 4, "num_gpus": 1, "labels": {RESERVED_LABEL: FOR_GPU_FITS}}
                patch.setattr(dispatch.logger, "warning", lambda said: "Waiting" in said and cluster.add_node(**node))
                assert list(probed("[probe]", 1, gpus="require", wait=60).visible) == [0]
                cluster.remove_node(cpu_node)
                patch.setattr(dispatch.logger, "warning", lambda said: None)
                assert len(probed("[probe]", 1, wait=1, out=study.folder / "gpu")) == 1
                with pytest.raises(InfrastructureError, match="no node with 1 CPU came"):
                    probed("[mean]", 1, wait=1, out=study.folder / "cpu")
        finally:
            cluster.shutdown()


def test_waiting_for_a_gpu_that_others_hold_is_not_silent(probed, caplog, monkeypatch):
    monkeypatch.setattr(dispatch, "BUSY_NOTICE_SECONDS", 1)
    with local_ray(cpus=2, gpus=1):
        holder = ray.remote(num_gpus=1)(type("Holder", (), {"ready": lambda self: None})).remote()
        ray.get(holder.ready.remote())
        threading.Timer(4, ray.kill, [holder]).start()
        assert list(probed("[probe]", 1).status) == ["ok"]
    assert "other work on this cluster" in caplog.text


def test_a_reserved_node_offers_its_cores_only_to_tasks_with_a_gpu():
    nodes = [Resources(0, 0), Resources(2, 0), ReservedNode(8, 1)]
    assert [placement.most_cpus(nodes, gpus) for gpus in (0, 0.25, 2)] == [2, 8, 0]
    assert [nodes[2].slots(need) for need in (Resources(1, 0), Resources(1, 0.25))] == [0, 4]


def pools_with(*states):
    pools = [dispatch.WorkerPool(Resources(1, 0), {}) for _ in states]
    for pool, (slots, held) in zip(pools, states, strict=True):
        pool.slots, pool.busy = slots, dict.fromkeys(range(held))
    return pools


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 9)), min_size=1, max_size=4), st.integers(0, 60))
def test_pools_keep_what_they_hold_and_together_never_pass_the_limit(states, free):
    pools, most = pools_with(*states), max(1, free + sum(held for _, held in states))
    dispatch.set_limits(pools, most)
    assert all(pool.limit >= pool.held() for pool in pools)
    assert 0 < sum(pool.limit for pool in pools) <= most


@pytest.mark.parametrize(("most", "limits"), [(None, [128, 8]), (100, [92, 8]), (6, [3, 3]), (1, [0, 1])])
def test_workers_that_a_small_pool_cannot_use_go_to_a_large_one(most, limits):
    dispatch.set_limits(pools := pools_with((64, 0), (4, 0)), most)
    assert [pool.limit for pool in pools] == limits


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_a_local_run_takes_only_the_cores_that_it_may_use(probed, study, monkeypatch, request):
    def start(*_, num_cpus, **__):
        raise RuntimeError(f"asked for {num_cpus} cores")

    monkeypatch.setattr(ray, "init", start)
    allowed = os.sched_getaffinity(0)
    request.addfinalizer(lambda: os.sched_setaffinity(0, allowed))
    os.sched_setaffinity(0, [min(allowed)])
    with pytest.raises(InfrastructureError, match="asked for 1 cores"):
        probed("[mean]", 1)
    assert causalarena.dry_run(study.sweep(), out=study.out, workers=0).available == (1, 0)


def test_torch_gets_the_threads_that_a_task_asked_for_and_then_its_own_back():
    torch.set_num_threads(2)
    with placement.limited_threads(0.5):
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 2


def test_a_task_caps_its_gpu_memory_at_its_share(monkeypatch):
    caps = []
    monkeypatch.setattr(placement, "visible_gpus", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", caps.append)
    assert [placement.claim_device(share) for share in (0, 0.25, 2)] == ["cpu", "cuda", "cuda"]
    assert caps == [0.25, 1]
