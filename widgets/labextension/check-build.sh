#!/bin/sh
# Rebuild the extension, and fail if the result differs from the committed build. Needs Node, and
# jupyter-builder on PATH.
set -eu
cd "$(dirname "$0")"
npm ci
npm run build
if [ -n "$(git status --porcelain -- built)" ]; then
    git status --short -- built
    echo "widgets/labextension/built was out of date. Commit the new build." >&2
    exit 1
fi
