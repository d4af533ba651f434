"""Notebooks in real Jupyter kernels: this environment's IPython, and Colab's 7.34. The GPU is simulated."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from tests.support.cli import ROOT
from tests.support.fake_driver import fake_driver
from tests.support.fake_environment import FakeEnvironment
from tests.support.programs import TINYGEMM, Workplace

# Colab's kernel, and older releases of what we or Typer depend on, which installing must leave alone.
COLAB_LIKE = ["ipython==7.34.0", "ipykernel==6.17.1", "pip", "rich==13.9.4", "packaging==24.2"]
COLAB_LIKE += ["typer==0.20.0", "click==8.3.0", "huggingface_hub==0.36.0"]
ON_COLAB = {"COLAB_RELEASE_TAG": "simulated"}
PRETEND_TO_INSTALL = """
import os
before = gpucheck.can("bitsandbytes.nf4").needs
site = os.environ["PYTHONPATH"].split(os.pathsep)[0]
os.mkdir(f"{site}/bitsandbytes-0.48.0.dist-info")
print(before, gpucheck.can("bitsandbytes.nf4").needs)
"""


def pip(python, *arguments):
    command = [sys.executable, "-m", "pip", "--python", python, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def install_line(python):
    """How a cell installs into that environment, which depends on what made it."""
    config = Path(python).parents[1] / "pyvenv.cfg"
    by_uv = config.exists() and "\nuv = " in config.read_text()
    return f"!uv pip install --python {python}" if by_uv else "%pip install"


def execute(notebook, python, variables, folder, *, allow_errors=False):
    """Each code cell's outputs."""
    manager = AsyncKernelManager(transport="ipc", ip=str(folder / "kernel"))
    manager.kernel_spec.argv[0] = python
    client = NotebookClient(notebook, km=manager, allow_errors=allow_errors, timeout=300)
    client.execute(env=variables | {"IPYTHONDIR": str(folder / "ipython")}, cwd=folder, cleanup_kc=True)
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def notebook_of(*cells):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])


def cards(outputs):
    return [output.data["text/html"] for output in outputs if "text/html" in output.get("data", {})]


def printed(outputs):
    return "".join(output.text for output in outputs if output.output_type == "stream")


@pytest.fixture(scope="module")
def colab(tmp_path_factory):
    """A Colab-like environment after "Run all" of the example notebook, which installs gpucheck into it."""
    if sys.version_info >= (3, 15):
        pytest.skip("Colab's ipykernel does not start on this Python")
    folder = tmp_path_factory.mktemp("colab")
    place = Workplace(folder)
    variables = place.variables | ON_COLAB | {"PYTHONPATH": str(place.packages.site)}
    variables["PIP_COMPILE"] = "0"  # few of the modules that it installs are ever imported
    python = FakeEnvironment(folder / "runtime").python
    pip(python, "install", "--quiet", "--no-compile", *COLAB_LIKE)
    for name in ("gpucheck", "kernels", "matrix", "examples"):
        shutil.copytree(ROOT / name, folder / "clone" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "clone")
    examples = folder / "clone" / "examples"
    notebook = nbformat.read(examples / "first-cell.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("import sys; print('torch' in sys.modules)"))
    before = pip(python, "freeze").splitlines()
    outputs = execute(notebook, python, variables, examples)
    return {"python": python, "before": before, "outputs": outputs, "folder": examples}


@pytest.fixture(params=["current", "7.34"])
def python(request):
    return sys.executable if request.param == "current" else request.getfixturevalue("colab")["python"]


def test_the_example_notebook_runs_and_disturbs_nothing(colab):
    [card] = cards(colab["outputs"][0])
    assert "Tesla T4" in card
    assert printed(colab["outputs"][-1]) == "False\n"
    assert set(colab["before"]) < set(pip(colab["python"], "freeze").splitlines())
    assert (
        json.loads((colab["folder"] / "gpucheck-report.json").read_bytes())["snapshot"]["gpus"][0]["sm"] == 75
    )


def test_a_type_checker_sees_the_installed_api(colab, tmp_path):
    program = 'import gpucheck; reveal_type(gpucheck.check().findings); gpucheck.can("a", gpuu="T4")'
    command = [sys.executable, "-m", "mypy", "--python-executable", colab["python"], "-c", program]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "gpucheck.core.results.Finding, ...]" in output
    assert 'Unexpected keyword argument "gpuu"' in output


def test_one_card_for_each_check_and_a_cause_under_each_gpu_error(python, tmp_path):
    place = Workplace(tmp_path)
    place.packages.add("flash-attn", "2.7.4")
    cells = {
        "last": "import gpucheck; gpucheck.check(quick=True)",
        "not last": "report = gpucheck.check(quick=True)\npass",
        "again": "report",
        "setup": f"%load_ext gpucheck\ngpucheck.install()\n{TINYGEMM}",
        "gpu error": "_weight_int4pack_mm()",
        "plain bug": "undefined",
        "import": "import flash_attn",
        "fix": "print(gpucheck.can('bitsandbytes.nf4').fixes[0].command)",
        "pip": PRETEND_TO_INSTALL,
        "unloaded": "%unload_ext gpucheck\n_weight_int4pack_mm()",
    }
    results = execute(notebook_of(*cells.values()), python, place.variables, tmp_path, allow_errors=True)
    outputs = dict(zip(cells, results, strict=True))
    for name in ("last", "not last", "again"):
        [shown] = outputs[name]
        assert "Tesla T4" in shown.data["text/html"]
        assert "Tesla T4" in shown.data["text/plain"]
    error, *advice = outputs["gpu error"]
    assert (error.ename, error.evalue) == ("RuntimeError", "CUDA error: named symbol not found")
    assert printed(advice).count("gpucheck: ") == 1
    assert "sm_80" in printed(advice)
    assert "flash-attn cannot run on Tesla T4" in printed(outputs["import"])
    assert printed(outputs["fix"]).startswith(f"{install_line(python)} bitsandbytes")
    assert printed(outputs["pip"]) == "('bitsandbytes',) ()\n"
    for name in ("plain bug", "unloaded"):
        assert [output.output_type for output in outputs[name]] == ["error"]


def test_the_import_warnings_fix_can_be_run_in_a_cell(tmp_path):
    variables = Workplace(tmp_path, "rtx-5090").variables
    [outputs] = execute(notebook_of("%load_ext gpucheck\nimport torch"), sys.executable, variables, tmp_path)
    assert f" {install_line(sys.executable)} torch==" in printed(outputs)


def test_an_unmet_requirement_stops_run_all_and_names_the_menu(python, tmp_path):
    variables = Workplace(tmp_path).variables | fake_driver("no-gpu") | ON_COLAB
    notebook = notebook_of("import gpucheck; gpucheck.check(require=['dtype.bf16'], quick=True)", "print(1)")
    with pytest.raises(CellExecutionError):
        execute(notebook, python, variables, tmp_path)
    card, error = notebook.cells[0].outputs
    assert "Change runtime type" in card.data["text/html"]
    assert error.traceback[0].startswith("UnsupportedError: dtype.bf16 is unsupported")
    assert "Runtime > Change runtime type, and pick L4 or A100" in error.evalue
    assert notebook.cells[1].outputs == []
