#!/usr/bin/env bash
# Runs some tests of each dependency on the lowest version that pyproject.toml allows. Those
# versions go in a second environment, which borrows torch, the test tools and fastcbm from .venv.
# The extras need later versions of some core dependencies, so "core" and "extras" run apart.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1  # A plugin that .venv announces may be missing here.
lowest=$PWD/build/lowest-${1:?Name core or extras.}

uv() { .venv/bin/python -m uv --quiet --system-certs "$@"; }
packages() { "$1/bin/python" -c 'import site; print(site.getsitepackages()[0])'; }
run() { "$lowest/bin/python" -P -m pytest -q --tb=short --disable-warnings "$@"; }
install() {
  uv venv --clear --python .venv/bin/python "$lowest"
  # The tests use pandas, and the one in .venv may need a later numpy.
  uv pip install --python "$lowest/bin/python" --resolution lowest-direct --only-binary :all: \
    --excludes <(echo torch) --requirements pyproject.toml "pandas>=2.2.3" "$@"
  echo "import site; site.addsitedir('$(packages .venv)')" >"$(packages "$lowest")/development.pth"
}

if [ "$1" = core ]; then
  install
  run tests/test_{help,report,estimator,embeddings,hub_sets,writing,model_file,jobs}.py \
    -k "not (one_command or wrong_name or a_mistake or any_format or test_jobs) or again_and_again"
else
  install --extra distil --extra llm --extra onnx --extra ray --extra translate
  run tests/test_{distillation,export,ray,augment}.py \
    -k "(s_code or kernel or positions or fine_tuning or export or joins or arrow or translation) \
    and not openvino"
  run tests/test_llm.py
fi
