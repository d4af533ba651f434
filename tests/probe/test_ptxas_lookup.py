"""Where the builds of Triton for conda and for Windows find their assembler."""

import sys
from types import SimpleNamespace

import pytest

from gpucheck.probe import ask_tools
from gpucheck.probe.software import read_software
from tests.support.fake_environment import FakeEnvironment, fake_cuda_tool

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="lays out a POSIX environment")


@pytest.fixture
def found(tmp_path, monkeypatch):
    for variable in ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"):
        monkeypatch.delenv(variable, raising=False)

    def paths(platform):
        monkeypatch.setattr(ask_tools, "sys", SimpleNamespace(platform=platform, prefix=str(tmp_path)))
        return [each["path"] for each in ask_tools._ptxas_candidates(str(tmp_path / "triton/__init__.py"))]

    return paths


def program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)
    return str(path)


def test_condas_ptxas_counts_only_for_a_triton_that_brings_none(found, tmp_path):
    condas = program(tmp_path / "bin/ptxas")
    assert found("linux") == []
    (tmp_path / "conda-meta").mkdir()
    assert found("linux") == [condas]
    bundled = program(tmp_path / "triton/backends/nvidia/bin/ptxas")
    assert found("linux") == [bundled]


@pytest.mark.parametrize(
    ("system", "triton", "variable"),
    [
        ("windows", "3.3.1.post21", "TRITON_PTXAS_PATH"),
        ("windows", "3.4.0.post20", "TRITON_PTXAS.EXE_PATH"),
        ("linux", "3.4.0", "TRITON_PTXAS_PATH"),
    ],
)
def test_only_the_variable_that_this_triton_reads_counts(tmp_path, monkeypatch, system, triton, variable):
    environment = FakeEnvironment(tmp_path / "env")
    environment.add_triton(triton, ptxas="12.8")
    cudas = {"TRITON_PTXAS_PATH": "11.8", "TRITON_PTXAS.EXE_PATH": "12.1"}
    for name, cuda in cudas.items():
        monkeypatch.setenv(name, str(fake_cuda_tool(tmp_path / cuda, cuda)))
    monkeypatch.setattr("platform.system", lambda: system)
    snapshot, _ = read_software(environment.python)
    (assembler,) = snapshot.toolchain.triton_ptxas
    assert (assembler.override, assembler.cuda) == (variable, cudas[variable])
    assert variable in snapshot.host.variables


def test_on_windows_the_assembler_is_an_exe(found, tmp_path):
    bundled = program(tmp_path / "triton/backends/nvidia/bin/ptxas.exe")
    assert found("win32") == [bundled]
