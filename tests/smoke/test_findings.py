"""Findings from simulated runs."""

import pytest
from msgspec.structs import replace

from gpucheck.core.results import SmokeResult
from gpucheck.diagnose.checks import diagnose
from gpucheck.diagnose.runs import CHECKS
from gpucheck.diagnose.subjects import Tested as Subject
from gpucheck.explainer.ranking import explain_text
from gpucheck.matrix.smoke import catalogue

NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
TORCHAO = {"torchao": "0.18.0"}


def findings(snapshot, runs):
    return [finding for check in CHECKS for finding in check(Subject(snapshot, runs, explain_text))]


def run(test, outcome="passed", detail="", **fields):
    return SmokeResult(
        test=test, title=catalogue().tests[test].title, device=0, outcome=outcome, detail=detail, **fields
    )


def summary(snapshot, *runs):
    runs = runs if runs[0].test == "torch" else (run("torch"), *runs)
    return [(finding.id, finding.severity) for finding in findings(snapshot, runs)]


def test_passes_and_skipped_tests_are_no_finding(machine):
    unfit = run("nvfp4", "not-run", "our test does not fit this version of torch\nAttributeError")
    assert summary(machine("h100"), run("tinygemm"), run("mxfp8", "not-run", "needs sm_100+"), unfit) == []


@pytest.mark.parametrize(
    ("gpu", "test", "outcome"),
    [("t4", "tinygemm", "failed"), ("t4", "triton-fp8", "crashed"), ("h100", "mxfp8", "failed"),
     ("h100", "torchao-int4", "failed")],
)  # fmt: skip
def test_a_predicted_failure_is_no_finding(machine, gpu, test, outcome):
    assert summary(machine(gpu, packages=TORCHAO), run(test, outcome, "RuntimeError")) == []


@pytest.mark.parametrize(("gpu", "severity"), [("h100", "error"), ("t4", "note")])
def test_wrong_numbers_are_an_error_unless_the_gpu_lacks_the_feature(machine, gpu, severity):
    wrong = run("tinygemm", "wrong-numbers", "error 1.4; the limit is 0.02")
    [finding] = findings(machine(gpu), [run("torch"), wrong])
    assert (finding.kind, finding.severity) == ("wrong-results", severity)
    assert "error 1.4" in finding.details[0]


@pytest.mark.parametrize("gpus", [("h100",), ()])
def test_a_failed_import_is_an_error_with_its_cause(machine, gpus):
    detail = "import torch failed: ImportError: libcudnn.so.9: cannot open shared object file"
    [finding] = findings(machine(*gpus), [run("torch", "failed", detail, in_import=True)])
    assert (finding.id, finding.severity) == ("torch-import-failed", "error")
    assert finding.kind == "cuda-library-mismatch"
    assert (finding.package, finding.path, finding.fails_to) == ("torch", "torch.cuda", "load")
    assert finding.fixes


@pytest.mark.parametrize(("gpus", "words"), [(("h100",), "--force-reinstall"), ((), "Reinstall torch")])
def test_an_import_that_dies_unexplained_gets_a_reinstall(machine, gpus, words):
    [finding] = findings(
        machine(*gpus), [run("torch", "crashed", "import torch crashed (Aborted)", in_import=True)]
    )
    assert words in str(finding.fixes[0])


def test_a_torch_that_cannot_compute_is_an_error(machine):
    assert summary(machine("h100"), run("torch", "failed", NO_IMAGE)) == [("torch-cannot-compute", "error")]


def test_a_library_that_cannot_run_at_all_is_one_warning(machine):
    failures = [run(test, "failed", "OSError: odd") for test in ("triton-int4", "triton-fp8")]
    assert summary(machine("h100"), *failures) == [("triton-cannot-run", "warning")]
    no_import = run("torchao-float8", "failed", "import torchao failed: AttributeError: odd", in_import=True)
    assert summary(machine("h100", packages=TORCHAO), no_import) == [("torchao-cannot-run", "warning")]


def test_any_other_surprise_is_a_note_that_shows_the_disagreement(machine):
    runs = [run("torch"), run("triton-int4", "crashed", "crashed (Aborted)"), run("triton-fp8")]
    [finding] = findings(machine("h100"), runs)
    assert finding.severity == "note"
    assert "the matrix says native" in finding.title


@pytest.mark.parametrize(
    ("test", "outcome", "detail", "obstacle"),
    [
        ("torch", "timed-out", "import torch gave no answer in 60 s", None),
        ("tinygemm", "timed-out", "gave no answer in 30 s", None),
        ("torch", "not-run", "could not test: the GPU's memory is full (200 MiB free)", "memory-full"),
        ("fp16-matmul", "not-run", "could not test: the GPU is busy or reserved\nRuntimeError", "gpu-busy"),
    ],
)
def test_a_test_that_could_not_run_is_a_note(machine, test, outcome, detail, obstacle):
    [(name, severity)] = summary(machine("h100"), run(test, outcome, detail, obstacle=obstacle))
    assert name.startswith("could-not-test")
    assert severity == "note"


def test_a_later_releases_test_is_ignored(machine):
    assert findings(machine("h100"), [SmokeResult(test="fp2", title="fp2", device=0, outcome="failed")]) == []


@pytest.mark.parametrize(
    ("gpu", "value", "is_noted"), [("h100", "1", True), ("h100", "0", False), ("t4", "1", False)]
)
@pytest.mark.parametrize("name", ["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE"])
def test_a_variable_that_rounds_float32_is_noted_where_it_acts(machine, name, gpu, value, is_noted):
    plain = machine(gpu)
    snapshot = replace(plain, host=replace(plain.host, variables={name: value}))
    added = [
        (each.severity, each.fixes[0].command) for each in diagnose(snapshot) if each not in diagnose(plain)
    ]
    assert added == [("note", f"unset {name}")] * is_noted


def test_a_variable_that_is_overruled_is_not_noted(machine):
    plain, variables = machine("h100"), {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1", "NVIDIA_TF32_OVERRIDE": "0"}
    assert diagnose(replace(plain, host=replace(plain.host, variables=variables))) == diagnose(plain)
