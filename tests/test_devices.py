"""GPUs, as far as a CPU can stand in for them."""

import errno

import fake_mps
import made
import pytest
import torch
from torch.nn import functional as F

import scanfit
from scanfit import ScanfitError, device
from scanfit.device import fitting_pixels, in_fitting_parts, out_of_memory_explained, pick_device
from scanfit.model.member import Member
from scanfit.nets.build import _NoFirstWeights, build
from scanfit.nets.hub import FOR_AUTO
from scanfit.nets.spec import NetSpec

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nDetails"


@pytest.fixture
def gpu(monkeypatch):
    """Makes a GPU of some kind available, whose first kernel raises `fault`."""

    def install(kind, fault=None):
        def try_out(_):
            if fault:
                raise RuntimeError(fault)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: kind == "cuda")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        monkeypatch.setattr(device, "_try_out", try_out)

    device._try_out(torch.device("cpu"))
    return install


@pytest.mark.parametrize(
    ("kind", "fault", "said"),
    [
        ("cuda", NO_KERNEL, r"no kernel image.*Install a build"),
        ("cuda", "CUDA error: out of memory", "Free its memory"),
        ("mps", "MPS backend out of memory (MPS allocated: 0 bytes)", "Free its memory"),
    ],
)
def test_a_gpu_that_cant_compute_is_passed_over_unless_asked_for(kind, fault, said, gpu, capsys):
    gpu(kind, fault)
    assert pick_device().is_cpu
    assert fault.partition("\n")[0] in capsys.readouterr().err
    with pytest.raises(ScanfitError, match=said):
        pick_device(kind)


def test_under_torchrun_all_processes_take_one_kind_of_device(gpu, monkeypatch):
    gpu("mps")
    assert pick_device().torch.type == "mps"
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert pick_device().is_cpu
    gpu("cuda", NO_KERNEL)
    with pytest.raises(ScanfitError, match="no kernel image"):
        pick_device()


@pytest.mark.parametrize(("gigabytes", "pixels"), [(0, 1), (1.5, 2**18), (6, 2**20), (80, 8e6)])
def test_a_batch_fits_the_free_memory(gigabytes, pixels, monkeypatch):
    free = int(gigabytes * 1e9)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free // 2, 10**11))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 10**9 + free // 2)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 10**9)
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 10**9 + free)
    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 10**9)
    for kind in ("cuda", "mps"):
        assert fitting_pixels(torch.device(kind), 8_000_000) == pixels


@pytest.mark.parametrize(("room", "parts"), [(1, [1] * 5), (50, [2, 2, 1])])
def test_a_batch_is_predicted_in_parts(room, parts, monkeypatch):
    monkeypatch.setattr(device, "fitting_pixels", lambda *_: room)
    images, sizes = torch.rand(5, 3, 4, 5), []
    assert torch.equal(in_fitting_parts(lambda x: sizes.append(len(x)) or -x, images), -images)
    assert sizes == parts


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes."),
        RuntimeError("MPS backend out of memory (MPS allocated: 17.03 GiB)"),
        RuntimeError("Invalid buffer size: 19.70 GB"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("std::bad_alloc"),
        OSError(errno.ENOMEM, "Nicht genügend Hauptspeicher verfügbar"),
        MemoryError(),
    ],
)
def test_every_system_runs_out_of_memory_clearly(error):
    with pytest.raises(ScanfitError, match="Memory ran out"), out_of_memory_explained():
        raise error
    with pytest.raises(ScanfitError, match="Memory ran out"), out_of_memory_explained():
        raise ScanfitError("model.safetensors is damaged") from error
    with pytest.raises(ScanfitError, match="is damaged"), out_of_memory_explained():
        raise ScanfitError("out of memory.png is damaged") from ValueError()


def test_the_stand_in_for_mps_notices_a_missing_kernel():
    with fake_mps.Kernels() as kernels:
        F.fractional_max_pool2d(torch.rand(1, 1, 5, 5).relu(), 2, 2)
    assert kernels.missing() == ["fractional_max_pool2d"]


@pytest.mark.parametrize("job", ["classes", "masks", "rubik", "masked"])
def test_mps_has_every_kernel_of_a_run(job, pictures, volumes, tmp_path, monkeypatch):
    kernels = fake_mps.install(monkeypatch)
    options = made.QUICK | {"out": tmp_path, "device": "cpu", "precision": "fp32"}
    if job in ("classes", "masks"):
        scanfit.train(pictures if job == "classes" else volumes, label_fraction=0.25, **options)
    else:
        scanfit.pretrain(volumes, method=job, **options)
    assert "convolution_backward" in kernels.names
    assert not kernels.missing()


def test_mps_has_every_kernel_of_the_pretrained_networks():
    kernels = fake_mps.Kernels()
    for name in FOR_AUTO:
        side, taps = (42, (0, 1)) if "patch14" in name else (32, ())
        with _NoFirstWeights():
            network = build(NetSpec(name, "classify", 1, 2, (side, side), taps=taps), width=1)
        with kernels:
            network.features(torch.zeros(2, 1, 36, 36)).sum().backward()
    slices = NetSpec(
        "convnext_atto", "segment", 1, 2, (32, 32, 4), detail=2, slice_axis=2, context=1
    )
    member = Member(slices, build(slices))
    with kernels:
        member.network(torch.zeros(2, 1, 32, 32, 4)).sum().backward()
        member.eval()(torch.zeros(1, 1, 30, 20, 3))
    assert not kernels.missing()
