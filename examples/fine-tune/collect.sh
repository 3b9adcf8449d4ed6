#!/bin/sh
# Copies eight kinds of Tux Paint's stamps into a folder for each class.
# Usage: collect.sh STAMPS OUT
set -eu

mkdir "$2"
for kind in animals/birds animals/insects animals/mammals clothes food/fruit food/vegetables household plants; do
    cp -R "$1/$kind" "$2"
done
# Sounds and texts go. So do mirrored copies, which could be tested on while their twins are trained on.
find "$2" -type f \( ! -name '*.png' -o -name '*_mirror.png' \) -delete
