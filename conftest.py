"""Options for the whole suite. `pytest` runs tests/, and `pytest --benchmark` runs bench/."""


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run the benchmarks, not the tests")


def pytest_collection_modifyitems(config, items):
    wanted = config.getoption("--benchmark")
    others = [item for item in items if ("benchmark" in item.fixturenames) != wanted]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if ("benchmark" in item.fixturenames) == wanted]
