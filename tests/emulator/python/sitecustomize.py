"""Python imports this at start-up, since `emulate` puts its folder on PYTHONPATH."""

from whyhang_emulator import startup

startup.prepare_torch_import()
startup.run_hidden_sitecustomize()
