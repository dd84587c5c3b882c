#!/usr/bin/env bash
# Installs queuelab from its packaged crate, and runs the `sh` blocks of docs/walkthrough.md in an
# empty folder.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
outside=$(mktemp -d)
trap '"$root/scripts/servers.sh" stop postgres rabbitmq; rm -rf "$outside"' EXIT

cargo package --no-verify --allow-dirty
tar -xzf target/package/queuelab-*.crate -C "$outside"
# A debug build shares its dependencies with the tests.
cargo install --debug --locked --path "$outside"/queuelab-* --root "$outside" --target-dir target

scripts/servers.sh start postgres rabbitmq
eval "$(scripts/servers.sh env)"
mkdir "$outside/empty"
cd "$outside/empty"
# shellcheck disable=SC2016 # The backticks are Markdown's.
sed -n '/^```sh$/,/^```$/{/^```/!p}' "$root/docs/walkthrough.md" >../commands.sh
# A verdict on delay depends on the machine, so a run need only reach one.
queuelab() {
  command queuelab "$@" || [[ $? = [13] && $1 =~ ^(run|report)$ ]]
}
export -f queuelab
PATH="$outside/bin:$PATH" QUEUE_URL=$QUEUELAB_TEST_RABBITMQ DATABASE_URL=$QUEUELAB_TEST_POSTGRES bash -euv ../commands.sh
