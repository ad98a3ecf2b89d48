# What `run` and `superset/run` share. Sourced, with bash.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
tools=$target/clients
scratch=$(mktemp -d)
started=()

finish() {
  [[ ${#started[@]} == 0 ]] || kill "${started[@]}" 2>/dev/null || true
  wait
  rm -rf "$scratch"
}
trap finish EXIT

# Installs those of the Debian packages that are missing.
install_debian() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  local as_root=()
  [[ $EUID == 0 ]] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# install_python NAME REQUIREMENTS: makes an environment, and puts it on the PATH.
install_python() {
  [[ -d $tools/$1 ]] || python3 -m venv "$tools/$1"
  "$tools/$1/bin/pip" install --quiet --disable-pip-version-check -r "$2"
  PATH=$tools/$1/bin:$PATH
}

# wait_for PID WHAT COMMAND...: repeats the command until it succeeds or the process ends.
wait_for() {
  until "${@:3}"; do
    kill -0 "$1" 2>/dev/null || { echo "$2 ended early" >&2; cat "$scratch"/*.log >&2; exit 1; }
    sleep 0.1
  done
}

# start_skep COMMAND PATTERN: runs `skep COMMAND` on a scratch warehouse, waits for a line in which
# the port follows PATTERN, and exports the variables that PostgreSQL's clients read.
start_skep() {
  if [[ -z ${SKEP_BIN:-} ]]; then
    cargo build --locked --manifest-path "$root/Cargo.toml"
    SKEP_BIN=$target/debug/skep
  fi
  export PGHOST=127.0.0.1 PGUSER=skep PGDATABASE=default PGPORT PGPASSWORD TZ=UTC
  PGPASSWORD=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
  : >"$scratch/skep.log"
  SKEP_PASSWORD=$PGPASSWORD "$SKEP_BIN" "$1" --warehouse "$scratch/warehouse" --listen 127.0.0.1:0 >>"$scratch/skep.log" 2>&1 &
  started+=($!)
  wait_for $! skep grep -q -e "$2" "$scratch/skep.log"
  PGPORT=$(sed -n "s/.*$2\([0-9]*\).*/\1/p" "$scratch/skep.log")
}
