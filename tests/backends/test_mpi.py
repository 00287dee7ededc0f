"""Real MPI jobs, in C++ and with mpi4py."""

import sys

import pytest
from backends import JOBS, assert_verdict, installed, mpiexec, python
from compilers import build, built_once
from harness import SHIM, WHYHANG, execute

LAST, ALL = [2], [0, 1, 2]
IN_CXX = {
    "uses_everything": None,
    "all_send_first": ("p2p-deadlock", ALL, "MPI_Sendrecv", "// in the ring"),
    "deadlocks_after_wildcards": ("p2p-deadlock", ALL, "recv from any rank"),
    "awaits_all_with_a_wrong_tag": ("p2p-deadlock", ALL, "rank 0 waits in recv from rank 1"),
    "finalizes_early": ("collective-missing", LAST, "called MPI_Finalize", "MPI_Allreduce in MPI_COMM_WORLD"),
    "awaits_a_buffered_send": None,
    "awaits_any_of_two": None,
    "reduces_while_finalizing": None,
    "reduces_otherwise": ("collective-mismatch", LAST, "MPI_Iallreduce(float32[4], MAX)"),
    "takes_communicators_in_another_order": ("collective-order", LAST),
    "never_finalizes": ("rank-stuck", LAST, "MPI_Finalize"),
    "sticks_before_a_fence": ("rank-stuck", LAST),
    "sticks_while_all_write": ("stall-unexplained", LAST, "not matched"),
    "sticks_while_one_polls": ("rank-stuck", LAST, "rank 0 polls for a message"),
    "sticks_before_its_answer": ("rank-stuck", LAST),
    "is_stopped_by_its_own_thread": None,
    "aborts": ("rank-failed", LAST, "called MPI_Abort", "// gives up"),
}
IN_PYTHON = {
    "uses_objects": None,
    "broadcasts_in_a_branch": ("collective-mismatch", LAST, "MPI_Bcast", "# branch"),
    "raises": ("rank-failed", LAST, "ValueError"),
    "is_woken_by_a_new_thread": None,
    "uses_very_many_tags": None,
    "sticks": ("rank-stuck", LAST, "threading.Event().wait()"),
}


def on_each(libraries, cases, quick):
    """Only the first few, and on the first library, run on every commit."""
    return [
        pytest.param(library, scenario, marks=[] if library == libraries[0] and place < quick else pytest.mark.long)
        for library in libraries
        for place, scenario in enumerate(cases)
    ]


def program_for(interface, factory):
    folder = installed("openmpi" if interface == "openmpi" else "mpich")
    flags = ["-DMPI_ABI", "-lmpi_abi"] if interface == "standard" else ["-lmpi"]

    def compile_it(source, output):
        return build(
            "g++", source, output, "-g", f"-I{folder}/include", f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib", *flags
        )

    return built_once(factory, compile_it, JOBS / "mpi_faults.cpp", name=f"mpi_faults_{interface}")


@pytest.mark.parametrize(("interface", "scenario"), on_each(["mpich", "openmpi", "standard"], IN_CXX, 6))
def test_a_program_in_cxx(interface, scenario, tmp_path, tmp_path_factory):
    launcher = mpiexec("openmpi" if interface == "openmpi" else "mpich")
    command = [*launcher, program_for(interface, tmp_path_factory), scenario]
    assert_verdict(tmp_path / "traces", command, IN_CXX[scenario], SCRATCH_FILE=tmp_path / "written")


def test_a_rank_that_sleeps_is_not_woken_for_its_stack(tmp_path, tmp_path_factory):
    command = [*mpiexec("mpich"), program_for("mpich", tmp_path_factory), "sticks_before_its_answer"]
    assert_verdict(tmp_path, command, IN_CXX["sticks_before_its_answer"])
    assert "rank 2 had made no call" in execute(WHYHANG, "analyze", "--timeout=2", tmp_path).stdout


def test_the_constructors_of_a_plugin_run_in_their_order(tmp_path, tmp_path_factory):
    needed = []
    for level in range(3):
        flags = ["-shared", "-fPIC", f"-DLEVEL={level}", f"-I{installed('mpich')}/include", "-Wl,--no-as-needed"]
        needed = [build("g++", JOBS / "constructors.cpp", tmp_path / f"lib{level}.so", *flags, *needed)]
    command = [*mpiexec("mpich"), program_for("mpich", tmp_path_factory), "loads_a_plugin"]
    assert_verdict(tmp_path / "traces", command, None, PLUGIN=needed[0])


@pytest.mark.parametrize(("mpi", "scenario"), on_each(["mpich", "openmpi"], IN_PYTHON, 2))
def test_a_program_with_mpi4py(mpi, scenario, tmp_path):
    assert_verdict(tmp_path, [*mpiexec(mpi), python(), JOBS / "mpi_faults.py", scenario], IN_PYTHON[scenario])


@pytest.mark.long
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_a_deadlock_across_mpi_and_gloo_is_proven(mpi, tmp_path):
    (package,) = installed("python").glob("lib/python3*/site-packages/mpi4py")
    (tmp_path / "mpi4py").symlink_to(package)
    command = [*mpiexec(mpi), sys.executable, JOBS / "mpi_faults.py", "crosses_mpi_and_gloo", tmp_path]
    assert_verdict(tmp_path / "traces", command, ("collective-order", LAST, "(mpi)", "(gloo)"), PYTHONPATH=tmp_path)


def test_a_process_that_starts_mpi_alone_is_not_recorded(tmp_path):
    program = "from mpi4py import MPI; MPI.COMM_WORLD.Barrier()"
    libraries = installed("mpich") / "lib"
    result = execute(
        python(), "-c", program, LD_PRELOAD=SHIM, WHYHANG_DIR=tmp_path, LD_LIBRARY_PATH=libraries, UCX_TLS="self,sm"
    )
    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (0, "", [])


def test_the_library_exports_only_the_functions_that_start_mpi():
    exports = execute("nm", "--dynamic", "--defined-only", "--format=just-symbols", SHIM).stdout.split()
    assert sorted(name for name in exports if "MPI_" in name) == ["MPI_Init", "MPI_Init_thread"]
