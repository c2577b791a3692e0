"""Build the portable wheel into a folder, and the light wheel into its subfolder `light`.

`make wheel` runs this. The two wheels hold the same files. pip cannot leave a dependency out, so
the light one differs in its metadata, where what classifying does not need has become an extra.
"""

import os
import subprocess
import sys
import sysconfig
import tomllib
from email import message_from_string
from email.policy import compat32
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.markers import Marker
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
LIGHT_EXTRAS: dict[str, list[str]] = PYPROJECT["tool"]["fastcbm"]["light-extras"]


def run(*command: str | Path) -> None:
    # auditwheel looks for patchelf on the path.
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    if subprocess.run([sys.executable, "-m", *command], env=os.environ | {"PATH": path}).returncode:
        sys.exit(f"No wheel was made, because {command[0]} failed.")


def portable_wheel(scratch: Path) -> Path:
    """Compile the package, and tag it with the oldest Linux that it runs on."""
    # With CUDA kernels, `device="auto"` would need torch on every machine that has a GPU.
    defines = "FASTCBM_CUDA=OFF", "FASTCBM_BUNDLE_OPENMP=ON"
    settings = [f"--config-settings=cmake.define.{define}" for define in defines]
    run("pip", "wheel", ROOT, "--no-deps", "--wheel-dir", scratch / "built", *settings)
    (built,) = (scratch / "built").iterdir()
    # auditwheel renames what it bundles, and a renamed OpenMP would be loaded beside torch's.
    run("auditwheel", "repair", built, "--exclude=libgomp.so.1", "-w", scratch / "repaired")
    (repaired,) = (scratch / "repaired").iterdir()
    return repaired


def light_requirements(line: str) -> list[str]:
    """Return what one requirement of the full wheel becomes in the light wheel."""
    requirement = Requirement(line)
    marker, lines = requirement.marker, []
    extras = [extra for extra, names in LIGHT_EXTRAS.items() if requirement.name in names]
    if not extras or "extra" in str(marker):
        return [line]
    for extra in dict.fromkeys([*extras, "full", "all"]):
        requirement.marker = Marker(f"({marker}) and " * bool(marker) + f'extra == "{extra}"')
        lines.append(str(requirement))
    return lines


def light_metadata(text: str) -> str:
    """Return the light wheel's METADATA file, given the `text` of the full wheel's."""
    metadata = message_from_string(text, policy=compat32.clone(max_line_length=None))
    metadata.replace_header("Version", f"{metadata['Version']}+light")
    lines = metadata.get_all("Requires-Dist", [])
    del metadata["Requires-Dist"]
    for extra in LIGHT_EXTRAS:
        metadata["Provides-Extra"] = extra
    for line in lines:
        for requirement in light_requirements(line):
            metadata["Requires-Dist"] = requirement
    return metadata.as_string()


def main(folder: Path) -> None:
    (folder / "light").mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as name:
        scratch = Path(name)
        wheel = portable_wheel(scratch)
        run("wheel", "unpack", wheel, "--dest", scratch / "unpacked")
        (info,) = scratch.glob("unpacked/*/*.dist-info")
        text = light_metadata((info / "METADATA").read_text(encoding="utf-8"))
        (info / "METADATA").write_text(text, encoding="utf-8")
        info.rename(info.with_name(f"{info.stem}+light.dist-info"))
        run("wheel", "pack", info.parent, "--dest-dir", folder / "light")
        (folder / wheel.name).write_bytes(wheel.read_bytes())
    print(f"Wrote {folder / wheel.name}, and the light wheel in {folder / 'light'}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
