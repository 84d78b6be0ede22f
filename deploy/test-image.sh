#!/usr/bin/env bash
# Build the image with buildah, classify through it, and validate the compose files. Run as root.
#
# BASE      The base image. By default one is made with debootstrap, so no registry is needed.
# TARGETS   The targets to build and run, by default `cpu`. The `gpu` target runs on the CPU here.
# COMPOSE   The Compose command, by default `docker compose`.
set -euo pipefail
cd "$(dirname "$0")/.."
export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=vfs

compose=${COMPOSE:-docker compose}
$compose config --quiet
$compose -f docker-compose.yml -f deploy/compose.gpu.yml config | grep -q 'driver: nvidia'

work=$(mktemp -d)
container=
stop() {
  pkill -TERM --uid 10001 -f "agnosia serve --port ${port:-none}" || true
  wait
  [ -z "$container" ] || buildah rm "$container" >/dev/null
  container=
}
trap 'stop; rm -rf "$work"' EXIT

if [ -z "${BASE:-}" ]; then
  BASE=localhost/agnosia-base
  if ! buildah inspect --type image $BASE >/dev/null 2>&1; then
    base=$(buildah from scratch)
    # Debian's testing branch has Python 3.14, and its stable one does not.
    debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
      testing "$(buildah mount "$base")" >/dev/null
    buildah config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$base"
    buildah commit --quiet --rm "$base" $BASE
  fi
fi

for target in ${TARGETS:-cpu}; do
  # The build trusts the host's certificates, as a package mirror or a proxy may need.
  buildah build --format docker --build-arg BASE="$BASE" --target "$target" --tag "agnosia:$target" \
    --volume /etc/ssl/certs:/etc/ssl/certs:ro .
  container=$(buildah from "localhost/agnosia:$target")
  port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
  install -d -o 10001 "$work/$target"
  inside() {
    buildah run --volume "$work/$target:/state" --volume "$PWD/models:/models:ro" \
      --env AGNOSIA_HOST=127.0.0.1 --env AGNOSIA_PORT="$port" --env AGNOSIA_DEVICE=cpu \
      --env AGNOSIA_BUNDLE=/models/digits "$container" -- "$@" </dev/null
  }
  test "$(inside id -u)" = 10001
  inside python3 -c 'import importlib.util as u; assert u.find_spec("torch") is None'
  mapfile -t health < <(buildah inspect --type image \
    --format '{{range .Docker.Config.Healthcheck.Test}}{{println .}}{{end}}' "agnosia:$target")

  touch "$work/started"
  inside agnosia serve --port "$port" &
  curl --fail --silent --retry 60 --retry-delay 1 --retry-connrefused \
    --data-binary @examples/seven.png "http://127.0.0.1:$port/classify" | grep '"label":"7"'
  inside "${health[@]:1:3}"
  test -s "$work/$target/agnosia.db"
  # buildah cannot mount the root read-only, so check that the server wrote nothing to it.
  root=$(buildah mount "$container")
  test -z "$(find "$root" -xdev -user 10001 -newer "$work/started" -not -path "$root/tmp/*")"
  stop
  echo "The $target image works."
done
