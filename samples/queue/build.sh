#!/bin/sh
# Fill dist/ with the function's code: app.py, the library from this checkout, and its dependencies for Lambda.
set -eu
cd "$(dirname "$0")"
wheels=$(mktemp -d)
trap 'rm -rf "$wheels"' EXIT
rm -rf dist
"${PYTHON:-python3}" -m pip wheel --quiet --no-deps --wheel-dir "$wheels" ../..
"${PYTHON:-python3}" -m pip install --quiet --no-compile --no-warn-conflicts --target dist --python-version 3.14 \
    --only-binary :all: --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 "$wheels"/*.whl
cp app.py dist/
