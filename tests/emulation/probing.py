"""Records what each hardware primitive gives for fixed inputs.

On a GPU, `python probing.py FOLDER` records it. Commit the recording beside this file.
"""

import json
import sys
from pathlib import Path

import torch

from fastcbm.ops.cuda import launch

RECORDING = Path(__file__).with_name("recorded.json")


def given():
    """Return small integers, whose products and sums are exact in any order."""
    return (torch.arange(512) * 7919 % 251 % 31 - 15).view(64, 8)


def probe(device):
    found = {}
    for dtype in (torch.bfloat16, torch.float16):
        results = torch.zeros(32, 17, dtype=torch.int32, device=device)
        launch.launch("probe", dtype, given().to(device, dtype), results)
        found[str(dtype)] = results.tolist()
    return found


if __name__ == "__main__":
    Path(sys.argv[1], RECORDING.name).write_text(
        json.dumps({"gpu": torch.cuda.get_device_name(), "results": probe("cuda")})
    )
