"""Bytecode that is cut short breaks an import, though every file of the wheel is as it was installed."""

import marshal
import os
import py_compile
import random
import subprocess
import sysconfig
from pathlib import Path

import pytest

from gpucheck.core.oddities import Oddity
from gpucheck.fixes.for_oddities import fixes_for
from gpucheck.probe.audit.bytecode import is_whole
from tests.smoke.test_closer_look import install, require
from tests.smoke.test_whole_stack import first_fix, problems

MODULES = [f"algebra/part{number}.py" for number in range(30)]


@pytest.fixture
def cached(bench, gpucheck):
    """The bytecode of a requirement of torch, written after its install."""
    site = bench.environment.site
    require(next(site.glob("torch-*")), "algebra")
    files = dict.fromkeys(["algebra/__init__.py", *MODULES], "NAME = 'a long enough text'")
    os.utime(install(bench, "algebra", "2.1", files) / "RECORD", (1e9, 1e9))
    return [Path(py_compile.compile(site / each)) for each in MODULES]


def imports(bench, module):
    command = [bench.environment.python, "-B", "-c", f"import {module}"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize("count", [1, len(MODULES)])
def test_it_is_a_fault_though_no_test_needs_it_and_the_fix_mends_all(gpucheck, bench, cached, count):
    for file in cached[:count]:
        os.truncate(file, 60)
    assert not imports(bench, "algebra.part0")
    report = gpucheck("doctor")
    assert report["readiness"] == "partly"
    assert [each["id"] for each in problems(report)] == ["algebra-damaged-bytecode"]
    subprocess.run(first_fix(report)[0], shell=True, check=True)
    assert imports(bench, ", ".join(each[:-3].replace("/", ".") for each in MODULES))
    assert sum(file.exists() for file in cached) == len(MODULES) - count


def test_a_failed_test_is_put_down_to_it_once(gpucheck, bench, cached):
    bench.install({"everyday.training_loop": "import algebra.part0"})
    require(next(bench.environment.site.glob("torch-*")), "algebra")
    os.truncate(cached[0], 60)
    [found] = problems(gpucheck("doctor"))
    assert (found["id"], found["evidence"]) == ("algebra-damaged-bytecode", "ran")


def test_what_python_would_compile_again_is_no_fault(gpucheck, bench, cached):
    os.truncate(cached[0], 0)
    cached[1].write_bytes(bytes(4096))
    os.truncate(cached[2], 60)
    os.utime(bench.environment.site / MODULES[2], (1e9, 1e9))
    assert imports(bench, "algebra.part0, algebra.part1, algebra.part2")
    assert gpucheck("doctor")["readiness"] == "ready"


def test_whole_modules_pass_and_nearly_all_cuts_are_seen():
    chance, sources = random.Random(0), sorted(Path(sysconfig.get_path("stdlib")).glob("[a-f]*.py"))
    whole = [bytes(16) + marshal.dumps(compile(each.read_bytes(), each, "exec")) for each in sources]
    cut = [each[: chance.randrange(16, len(each))] for each in whole for _ in range(10)]
    assert all(map(is_whole, whole))
    assert sum(map(is_whole, cut)) < len(cut) / 10
    assert not any(is_whole(each[: len(each) // 2] + bytes(4096)) for each in whole)


@pytest.mark.parametrize("name", ["torch/version.py", "../../__pycache__/mine.pyc"])
def test_a_saved_report_cannot_have_other_files_deleted(machine, name):
    oddity = Oddity(how="damaged-bytecode", package="torch", place="/venv/site-packages", name=name)
    assert not any(each.command for each in fixes_for(machine("h100"), oddity))


@pytest.mark.parametrize("variable", ["PYTHONPYCACHEPREFIX", "PYTHONOPTIMIZE"])
def test_only_the_cache_that_python_uses_counts(gpucheck, bench, cached, tmp_path, monkeypatch, variable):
    os.truncate(cached[0], 60)
    monkeypatch.setenv(variable, "1" if variable == "PYTHONOPTIMIZE" else str(tmp_path / "elsewhere"))
    assert gpucheck("doctor")["readiness"] == "ready"
    code = "import os, py_compile, algebra.part1 as it; os.truncate(py_compile.compile(it.__file__), 60)"
    subprocess.run([bench.environment.python, "-c", code], check=True)
    assert not imports(bench, "algebra.part1")
    subprocess.run(first_fix(gpucheck("doctor"))[0], shell=True, check=True)
    assert imports(bench, "algebra.part1")


def test_the_fix_reaches_every_folder_of_the_package_through_links(gpucheck, bench, cached, tmp_path):
    site = bench.environment.site
    (site / "generator").mkdir()
    (site / "generator/main.py").write_text("NAME = 'a long enough text'")
    record = site / "algebra-2.1.dist-info/RECORD"
    record.write_text(record.read_text() + "generator/main.py,,\n")
    os.utime(record, (1e9, 1e9))
    for file in (*cached, py_compile.compile(site / "generator/main.py")):
        os.truncate(file, 60)
    (site / "algebra").symlink_to((site / "algebra").rename(tmp_path / "moved"))
    subprocess.run(first_fix(gpucheck("doctor"))[0], shell=True, check=True)
    assert imports(bench, "algebra.part0, generator.main")


def test_another_packages_bytecode_is_not_blamed(gpucheck, bench, cached):
    bench.install({"everyday.training_loop": "import mine"})
    site = bench.environment.site
    require(next(site.glob("torch-*")), "algebra")
    (site / "mine.py").write_text("NAME = 'a long enough text'")
    for file in (cached[0], py_compile.compile(site / "mine.py")):
        os.truncate(file, 60)
    found = {each["id"]: each for each in problems(gpucheck("doctor"))}
    assert "breaks" not in found["algebra-damaged-bytecode"]["title"]
    assert "__pycache__" in found["training-loop-fails"]["fixes"][0]["text"]
