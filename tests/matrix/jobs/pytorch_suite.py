"""pytorch_suite.py FOLDER [PATTERN]: runs the distributed tests that ship in PyTorch's wheel, on three ranks of Gloo.

The outcome of each goes to FOLDER/outcomes.json. Under the library, its traces go to FOLDER/NAME.
"""

import importlib
import json
import multiprocessing
import os
import sys
import unittest
from pathlib import Path

folder, patterns = Path(sys.argv[1]), sys.argv[2:]
del sys.argv[1:]
os.environ.update(BACKEND="gloo", WORLD_SIZE="3")  # read at import
suite = importlib.import_module("torch.testing._internal.distributed.distributed_test")
importlib.import_module("torch._dynamo")  # every optimizer imports it


class Forked(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    """PyTorch spawns the ranks, which would cost each of them an import."""

    def setUp(self):
        super().setUp()
        os.environ["WHYHANG_DIR"] = str(folder / self._testMethodName)
        self._start_processes(multiprocessing.get_context("fork").Process)


loader = unittest.TestLoader()
loader.testNamePatterns = patterns or None
outcomes = {}
for name in loader.getTestCaseNames(Forked):
    result = unittest.TestResult()
    unittest.TestSuite([Forked(name)]).run(result)
    outcomes[name] = "skipped" if result.skipped else "passed" if result.wasSuccessful() else "failed"
    print(name, outcomes[name], *(text for _, text in result.errors + result.failures), flush=True)
(folder / "outcomes.json").write_text(json.dumps(outcomes, indent=0))
