#!/usr/bin/env bash
# Installs SenseGate's agent as a service on Raspberry Pi OS or Debian, 12 or later.
#
#   sudo install.sh [OPTIONS]            install, or upgrade and keep the config and state
#       --broker URL                     the MQTT broker to write into a first config
#       --config FILE                    use this config instead
#       --extras LIST                    any of modbus,bacnet,opcua; upgrades keep them
#       --enrol                          join a cloud; the token is read from standard input
#       --privacy POLICY, --name NAME    as for `sensegate-edge enrol`
#       --broker-queue                   let a local Mosquitto queue a long stop, on disk
#       --no-broker-queue                leave Mosquitto alone; with neither, a terminal is asked
#   sudo install.sh bundle FILE.tar.gz   pack all that a machine like this needs offline;
#                                        --extras LIST may follow
#   sudo install.sh uninstall [--purge]  --purge also deletes the config, key and readings
set -euo pipefail
umask 022

here=$(cd "$(dirname "$0")" && pwd)
readonly here
readonly programs=/opt/sensegate state=/var/lib/sensegate config=/etc/sensegate/sensegate.toml
readonly launcher=/usr/local/bin/sensegate-edge unit=/etc/systemd/system/sensegate-edge.service
readonly mosquitto_config=/etc/mosquitto/mosquitto.conf
readonly mosquitto_drop_in=/etc/mosquitto/conf.d/00-sensegate.conf
extras=$(cat "$programs/extras" 2>/dev/null || true)

say() { echo "$*" >&2; }
fail() { say "Error: $*" && exit 1; }
usage() { sed -n '2,/^set /s/^# \{0,1\}//p' "$0"; }
is_32_bit_arm() { [ "$(dpkg --print-architecture)" = armhf ]; }
is_bundle() { [ -d "$here/wheels" ]; }
has_systemd() { [ -d /run/systemd/system ]; }

kind_of_system() {
    echo "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release) $(dpkg --print-architecture)"
}

set_extras() {
    [[ $1 =~ ^((modbus|bacnet|opcua)(,|$))*$ ]] ||
        fail "--extras takes any of modbus,bacnet,opcua, with commas between."
    extras=${1%,}
}

debian_packages() {
    echo python3-venv ca-certificates
    # PyPI has no wheels of these for 32-bit ARM.
    if is_32_bit_arm; then echo python3-numpy python3-cffi python3-yaml; fi
}

install_debian_packages() {
    local packages sources=()
    read -ra packages <<<"$(debian_packages | xargs)"
    if [ "$(dpkg-query -Wf '${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u)" != installed ]; then
        say "Installing ${packages[*]}..."
        if is_bundle; then
            mkdir -p "$work/lists/partial"
            ln -s "$here/debs" "$work/debs"
            echo "deb [trusted=yes] file:$work/debs ./" >"$work/bundle.list"
            sources=(-o "Dir::Etc::sourcelist=$work/bundle.list" -o Dir::Etc::sourceparts=-
                -o "Dir::State::lists=$work/lists" -o APT::Sandbox::User=root)
        fi
        apt-get -qq "${sources[@]}" update
        DEBIAN_FRONTEND=noninteractive apt-get -qq "${sources[@]}" install \
            --no-install-recommends --no-remove "${packages[@]}" </dev/null >/dev/null
    fi
    /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "SenseGate needs Python 3.11 or later. Upgrade to Raspberry Pi OS or Debian 12."
}

# Fills the folder $1 with the agent, and leaves its wheel in $wheel.
make_venv() {
    local venv=$1 options=(--quiet --only-binary=:all:) shared=()
    pip=("$venv/bin/python" -I -m pip --disable-pip-version-check --no-cache-dir --no-input)
    say "Installing the agent..."
    if is_32_bit_arm; then shared=(--system-site-packages); fi
    /usr/bin/python3 -m venv "${shared[@]}" "$venv"
    if is_bundle; then options+=(--no-index --find-links "$here/wheels"); fi
    "${pip[@]}" install "${options[@]}" --upgrade pip
    # A Pi 4 or 5 runs the 32-bit system on a 64-bit kernel, which would mislead pip.
    if is_32_bit_arm && [ "$(uname -m)" = aarch64 ]; then pip=(linux32 "${pip[@]}"); fi
    if is_bundle; then
        wheel=$(echo "$here"/wheels/sensegate-*.whl)
    else
        "${pip[@]}" wheel --quiet --no-deps --wheel-dir "$work" "$here/../.."
        wheel=$(echo "$work"/sensegate-*.whl)
    fi
    "${pip[@]}" install "${options[@]}" "${wheel}[notify${extras:+,$extras}]"
}

# Copies the config $2 to $3 with the service's state folder, if the agent in $1 accepts it.
# The files that it reads by a relative path are copied into the folder `files` beside $3.
prepare_config() {
    "$1/bin/python" -I - "$2" "$3" "$state" <<'PYTHON'
import sys
from pathlib import Path

import tomlkit
from sensegate_edge.config import load_config
from sensegate_common.errors import UserError

source, target, state = map(Path, sys.argv[1:])
try:
    config = load_config(source)
except UserError as error:
    sys.exit(f"Error: {error}")
if missing := {one.extra for one in config.input if not getattr(one, "has_libraries", True)}:
    sys.exit(f"Error: the config's inputs need these in --extras: {','.join(sorted(missing))}")
document = tomlkit.parse(source.read_text(encoding="utf-8-sig"))
document["state_dir"] = str(state)


def as_list(value):
    return value if isinstance(value, list) else [value]


def copied(written, name):
    """Copy a file if its path is relative, and return the path for the installed config."""
    if Path(written).expanduser().is_absolute():
        return written
    (copy := target.with_name("files") / name).parent.mkdir(parents=True, exist_ok=True)
    try:
        copy.write_bytes((source.parent / written).read_bytes())
    except OSError as error:
        sys.exit(f"Error: {source} names {written}, which cannot be read: {error.strerror}")
    return name


if "places_file" in document:
    document["places_file"] = copied(document["places_file"], "places.csv")
if "profiles" in document:  # a profile's file name says which built-in one it extends
    document["profiles"] = [
        copied(path, f"profile-{number}/{Path(path).name}")
        for number, path in enumerate(as_list(document["profiles"]), 1)
    ]
for kind in ("input", "output"):
    for number, table in enumerate(as_list(document.get(kind, [])), 1):
        for key in table.keys() & {"registers", "ca_file", "cert_file", "key_file"}:
            table[key] = copied(table[key], f"{kind}-{number}/{key}{Path(table[key]).suffix}")
target.write_text(tomlkit.dumps(document), encoding="utf-8")
PYTHON
}

write_config() {
    local venv=$1 given=$2 broker=$3 source=${2:-$config}
    if [ ! -f "$source" ]; then
        source=$work/first.toml
        "$venv/bin/sensegate-edge" init --config "$source" ${broker:+--url "$broker"} \
            </dev/null 2>"$work/init.log" || { cat "$work/init.log" >&2 && exit 1; }
    fi
    mkdir "$work/files"
    prepare_config "$venv" "$source" "$work/checked.toml"
    if [ -n "$given" ] || [ ! -f "$config" ]; then
        install -d -m 750 -g sensegate "$(dirname "$config")"
        install -m 600 -o sensegate -g sensegate --backup=simple "$work/checked.toml" "$config"
        (cd "$work/files" && find . -type f -exec install -D -m 600 -o sensegate -g sensegate \
            --backup=simple {} "$(dirname "$config")/{}" ';')
    fi
}

read_token() {
    if [ -t 0 ]; then
        read -rsp "Paste the token from \`sensegate tokens create\`: " token && say
    else
        token=$(cat)
    fi
    [ -n "$token" ] || fail "--enrol got no token. Paste it when asked, or add: < token.txt"
}

install_agent() {
    local broker='' given='' enrol='' token='' enrolment=() queue=ask
    while [ $# -gt 0 ]; do
        case $1 in
        --enrol) enrol=yes && shift && continue ;;
        --broker-queue) queue=yes && shift && continue ;;
        --no-broker-queue) queue=no && shift && continue ;;
        --broker) broker=${2:-} ;;
        --config) given=${2:-} ;;
        --extras) set_extras "${2:-}" ;;
        --privacy | --name) enrolment+=("$1" "${2:-}") ;;
        *) usage >&2 && fail "Unknown argument. A token goes to standard input, with --enrol." ;;
        esac
        shift 2 || fail "$1 needs a value."
    done
    [ -z "$given" ] || [ -f "$given" ] || fail "There is no file $given."
    [ -z "$broker" ] || [ ! -f "${given:-$config}" ] ||
        fail "--broker is for a first config. Set the url in ${given:-$config}."
    [ ${#enrolment[@]} = 0 ] || [ -n "$enrol" ] || fail "--privacy and --name need --enrol."
    [ "$queue" != yes ] || [ -f "$mosquitto_config" ] ||
        fail "--broker-queue needs Mosquitto on this machine: sudo apt install mosquitto"
    if is_bundle && [ "$(cat "$here/system")" != "$(kind_of_system)" ]; then
        fail "This bundle is for $(cat "$here/system"). Make one on $(kind_of_system)."
    fi
    if [ -n "$enrol" ]; then read_token; fi

    install_debian_packages
    getent passwd sensegate >/dev/null ||
        useradd --system --user-group --home-dir "$state" --shell /usr/sbin/nologin sensegate
    [ -d "$state" ] || install -d -m 700 -o sensegate -g sensegate "$state"

    # The old version runs on until the new one is whole and has accepted the config.
    mkdir -p "$programs"
    unfinished=$(mktemp -d "$programs/venv.XXXXXX")
    local venv=$unfinished
    chmod 755 "$venv"
    make_venv "$venv"
    write_config "$venv" "$given" "$broker"
    sync --file-system "$venv"
    unfinished=''
    ln -sfn "$venv" "$programs/current"
    install -D -m 755 "$here/sensegate-edge" "$launcher"
    install -D -m 644 "$here/sensegate-edge.service" "$unit"
    install -m 755 "$here/install.sh" "$programs/install.sh"
    echo "$extras" >"$programs/extras"
    set_up_serial_ports

    if [ -n "$enrol" ]; then
        # In the environment, which other users cannot read, unlike a command's arguments.
        SENSEGATE_TOKEN=$token "$launcher" enrol "${enrolment[@]}"
    fi
    set_up_broker_queue "$queue"
    start_service
    find "$programs" -maxdepth 1 -name 'venv.*' ! -path "$venv" -exec rm -rf {} +
    say "Next: sudo sensegate-edge status. After editing $config: sudo sensegate-edge reload"
}

set_up_serial_ports() {
    if [[ $extras == *modbus* ]]; then
        install -D -m 644 "$here/serial-ports.conf" "$unit.d/serial-ports.conf"
        usermod --append --groups dialout sensegate # for `probe` and `check`
    else
        rm -f "$unit.d/serial-ports.conf"
    fi
}

# $1 is yes, no or ask.
set_up_broker_queue() {
    local options=()
    if [ "$1" = no ] || [ ! -f "$mosquitto_config" ]; then return; fi
    if [ "$1" = yes ]; then options=(--yes); fi
    "$here/mosquitto-queue.sh" "${options[@]}" "$mosquitto_config" ||
        say "Mosquitto's queue is not set up. The agent's installation goes on."
}

start_service() {
    if command -v systemctl >/dev/null; then systemctl --quiet enable sensegate-edge; fi
    if has_systemd; then
        systemctl daemon-reload
        systemctl restart sensegate-edge ||
            fail "The agent did not start. See why: journalctl --unit sensegate-edge"
        say "The agent is running."
    else
        say "systemd is not running, so the agent is installed but not started."
    fi
}

bundle() {
    if [ $# = 3 ] && [ "$2" = --extras ]; then set_extras "$3" && set -- "$1"; fi
    [ $# = 1 ] || fail "Name the file to write: install.sh bundle sensegate.tar.gz"
    if is_bundle; then fail "This is a bundle already. Make new ones from a clone."; fi
    local folder=$work/sensegate deb
    mkdir -p "$folder/wheels" "$folder/debs/partial"
    install_debian_packages
    make_venv "$work/venv"
    cp "$wheel" "$folder/wheels"
    "${pip[@]}" list --local --format=freeze --exclude sensegate >"$work/installed.txt"
    "${pip[@]}" download --quiet --no-deps --only-binary=:all: --dest "$folder/wheels" \
        --requirement "$work/installed.txt"

    # With an empty status, apt fetches all that the packages need, installed here or not.
    touch "$work/status"
    apt-get -qq update
    debian_packages | xargs apt-get -qq install --download-only --no-install-recommends \
        -o "Dir::State::status=$work/status" -o "Dir::Cache::archives=$folder/debs" \
        -o APT::Sandbox::User=root
    for deb in "$folder"/debs/*.deb; do
        if [[ $deb == *%* ]]; then # apt would read it as an escape
            mv "$deb" "${deb//%/.}"
            deb=${deb//%/.}
        fi
        dpkg-deb --field "$deb"
        printf 'Filename: ./%s\nSize: %s\nSHA256: %s\n\n' "${deb##*/}" "$(stat -c %s "$deb")" \
            "$(sha256sum "$deb" | cut -d ' ' -f 1)"
    done >"$folder/debs/Packages"

    kind_of_system >"$folder/system"
    cp "$here"/{install.sh,mosquitto-queue.sh,sensegate-edge,sensegate-edge.service} "$folder"
    cp "$here/serial-ports.conf" "$folder"
    tar --create --gzip --file "$1" --directory "$work" sensegate
    say "Wrote $1, for $(kind_of_system). There: tar xf $1 && sudo sensegate/install.sh"
}

uninstall() {
    [ "$*" = "" ] || [ "$*" = --purge ] || fail "uninstall takes only --purge."
    if [ -f "$unit" ] && command -v systemctl >/dev/null; then
        if has_systemd; then systemctl stop sensegate-edge; fi
        systemctl --quiet disable sensegate-edge
    fi
    rm -rf "$programs" "$launcher" "$unit" "$unit.d/serial-ports.conf"
    if [ $# = 0 ]; then
        say "Uninstalled. $config and $state are kept; --purge deletes them."
        if [ -f "$mosquitto_drop_in" ]; then
            say "Mosquitto goes on queueing for the agent, up to the limits in $mosquitto_drop_in."
        fi
    else
        rm -rf "$state" "$(dirname "$config")" "$unit.d" "$mosquitto_drop_in"
        if getent passwd sensegate >/dev/null; then userdel sensegate; fi
        say "Uninstalled, with the config, key and readings."
    fi
    if has_systemd; then systemctl daemon-reload; fi
}

case ${1:-} in -h | --help) usage && exit ;; esac
[ "$(id -u)" = 0 ] || fail "This needs root. Put sudo before it."
command -v apt-get >/dev/null || fail "This is for Raspberry Pi OS and Debian. See docs/deploy.md."
work=$(mktemp -d) unfinished=''
trap 'rm -rf "$work" "$unfinished"' EXIT
case ${1:-} in
bundle) bundle "${@:2}" ;;
uninstall) uninstall "${@:2}" ;;
*)
    [ -f "$here/sensegate-edge.service" ] || fail "Run install.sh in a clone or a bundle."
    install_agent "$@"
    ;;
esac
