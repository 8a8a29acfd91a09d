#!/bin/sh
# Put app.py, this checkout's converse_loop and its dependencies in dist/, for the template's runtime and architecture.
# Then run `sam deploy --guided` in this folder. There is no `sam build` step.
set -eu
cd "$(dirname "$0")"
rm -rf dist
python3 -m pip install ../.. --target dist --only-binary :all: --no-compile \
    --python-version 3.14 --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64
cp app.py dist/
