"""Runs bench/gpu.py on the CPU, since no GPU is at hand to show when it breaks."""

import os
import runpy
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

SCRIPT = Path(__file__).parents[1] / "bench" / "gpu.py"


def with_dependencies(names):
    found, names = set(), list(names)
    while names:
        if (name := canonicalize_name(names.pop())) not in found:
            found.add(name)
            needs = map(Requirement, metadata.requires(name) or [])
            names += [need.name for need in needs if not need.marker or need.marker.evaluate()]
    return found


def test_the_script_runs_with_only_the_packages_that_it_names(tmp_path):
    allowed = with_dependencies(runpy.run_path(str(SCRIPT))["NEEDS"]) | {"fastcbm"}
    hidden = [
        module
        for module, owners in metadata.packages_distributions().items()
        if not allowed & set(map(canonicalize_name, owners))
    ]
    assert {"pyarrow", "wordfreq"} <= set(hidden)
    hiding = f"import sys; sys.modules.update(dict.fromkeys({hidden}))"
    (tmp_path / "sitecustomize.py").write_text(hiding)
    no_plugins = dict.fromkeys(["PYTEST_DISABLE_PLUGIN_AUTOLOAD", "HYPOTHESIS_NO_PLUGINS"], "1")
    result = subprocess.run(
        [sys.executable, SCRIPT, "--device", "cpu", "--installed", "--out", tmp_path],
        env=os.environ | no_plugins | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    logs = "".join(log.read_text() for log in tmp_path.glob("logs/*"))
    assert result.returncode == 0, result.stdout + result.stderr + logs
    results = (tmp_path / "results.md").read_text()
    assert results.count("| model |") == results.count("Classified") == 2
    assert "Accuracy" in results
    assert " failed: " not in logs
