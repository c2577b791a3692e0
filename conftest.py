"""Options for the whole suite. `pytest` runs tests/, and `pytest --benchmark` runs bench/."""

import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run the benchmarks, not the tests")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Share the whole suite among the cores. Chosen tests and the benchmarks get one process."""
    if not config.pluginmanager.hasplugin("xdist") or "PYTEST_XDIST_WORKER" in os.environ:
        return
    option = config.option
    is_whole = config.args_source is not pytest.Config.ArgsSource.ARGS and not option.keyword
    if option.numprocesses is None and is_whole and not (option.benchmark or option.markexpr):
        option.numprocesses, option.maxprocesses = "auto", option.maxprocesses or 8
    if option.numprocesses:
        if option.dist == "no":
            option.dist = "loadfile"  # Ray starts once, and the CUDA emulator is compiled once.
        # Each worker has one core. Where a test asks for more threads, they must not spin on it.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_configure(config):
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")
    # Otherwise `--device auto` would move the CPU's tests to a GPU.
    if config.getoption("markexpr") != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_collection_modifyitems(config, items):
    wanted = config.getoption("--benchmark")
    others = [item for item in items if ("benchmark" in item.fixturenames) != wanted]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if ("benchmark" in item.fixturenames) == wanted]
