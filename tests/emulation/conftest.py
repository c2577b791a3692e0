"""Gives a test the emulator and then a GPU, as its `device`."""

import emulator
import pytest
import torch


@pytest.fixture(scope="session")
def objects(tmp_path_factory):
    return emulator.compile_all(tmp_path_factory.mktemp("objects"))


@pytest.fixture(scope="session")
def module(objects, tmp_path_factory):
    return emulator.link(objects.values(), tmp_path_factory.mktemp("emulated"))


@pytest.fixture(
    params=[
        pytest.param("emulated", marks=pytest.mark.emulated),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def device(request):
    if request.param == "gpu":
        yield torch.device("cuda", 0)
    else:
        with emulator.emulating(request.getfixturevalue("module")):
            yield torch.device("cpu")
