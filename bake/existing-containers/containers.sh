#!/bin/sh
# containers.sh up|down: long-running containers to try the recipe on, with this folder mounted.
set -eu
export TORCH="${TORCH:-2.6,2.7,2.8,2.9,2.10}" CONTAINER_PREFIX="${CONTAINER_PREFIX:-fused_}"

[ "$1" = down ] || "${VBAKE:-vbake}" bake -f containers.hcl --allow fs.read=../../containers images
for version in $(echo "$TORCH" | tr -d . | tr , ' '); do
  name=${CONTAINER_PREFIX}torch$version
  if [ "$1" = down ]; then
    docker rm --force "$name"
    docker rmi --no-prune "localhost/$name"
  else
    docker run --detach --init --name "$name" --volume "$PWD:$PWD" "localhost/$name" sleep infinity
  fi
done
