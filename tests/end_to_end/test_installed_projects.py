"""A project under site-packages keeps its own lines, and a library beside it gets none."""

import shutil
import sys

import pytest
from harness import JOBS, check, marked, quick_and_long, torchrun
from ports import free_port

((_, LINE),) = marked("installed_project.py", "culprit")
TWO_RANKS = ["sh", "-c", 'RANK=0 "$@" & RANK=1 "$@"; wait', "sh"]
LAUNCHES = "import torch.distributed as dist\ndef launch(work):\n  dist.init_process_group('gloo')\n  work()\n"
FILES = {
    "site-packages/helper_library.py": "import torch.distributed as dist\ndef reduce(value): dist.all_reduce(value)\n",
    "site-packages/accelerate/__init__.py": LAUNCHES,
    "site-packages/unheard_of/__init__.py": LAUNCHES,
    "site-packages/project/launched.py": "import accelerate, project.train\naccelerate.launch(project.train.train)\n",
    "bin/train": "import sys\nfrom project.train import main\nif __name__ == '__main__':\n  sys.exit(main())\n",
    "bin/spawn": "import sys\nfrom project.train import spawn\nif __name__ == '__main__':\n  sys.exit(spawn())\n",
    "run.py": "from project.train import main\nif __name__ == '__main__':\n  main()\n",
    "own.py": """import sys, torch, torch.distributed as dist, helper_library
def work():
  helper_library.reduce(torch.ones(1 + dist.get_rank()))
__import__(sys.argv[1]).launch(work)
""",
}
STARTS = {
    "module": lambda: [*TWO_RANKS, sys.executable, "-m", "project.train"],
    "console script": lambda: [*TWO_RANKS, sys.executable, "bin/train"],
    "spawn": lambda: [sys.executable, "bin/spawn"],
    "through a framework": lambda: [*TWO_RANKS, sys.executable, "-m", "project.launched"],
    "torchrun of a module": lambda: torchrun("--module", "project.train"),
    "torchrun of a short script": lambda: torchrun("run.py"),
}


@pytest.fixture
def culprit_lines(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy(JOBS / "installed_project.py", tmp_path / "site-packages/project/train.py")
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2}

    def run(command):
        outcome = check(tmp_path / "traces", command, cwd=tmp_path, PYTHONPATH=tmp_path / "site-packages", **place)
        assert outcome.root["code"] == "collective-mismatch"
        return outcome.lines("culprit")

    return run


@pytest.mark.parametrize("start", quick_and_long(STARTS))
def test_the_line_is_the_projects(start, culprit_lines):
    assert culprit_lines(STARTS[start]()) == {("train.py", LINE)}


@pytest.mark.long
@pytest.mark.parametrize("launcher", ["accelerate", "unheard_of"])
def test_a_library_that_launches_a_script_is_not_its_project(launcher, culprit_lines, tmp_path):
    wrapper = (
        "\nimport helper_library\nplain = helper_library.reduce\nhelper_library.reduce = lambda value: plain(value)\n"
    )
    (tmp_path / "site-packages" / launcher / "__init__.py").write_text(LAUNCHES + wrapper)
    assert culprit_lines([*TWO_RANKS, sys.executable, "own.py", launcher]) == {("own.py", 3)}
