# Sourced by the other scripts: set_up [EXTRAS] leaves a working .venv on PATH,
# with OVN unpacked for the lab. It installs no service and starts none.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

install_packages() {
    local sudo=()
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    if ! command -v apt-get >/dev/null || ! command -v "${sudo[0]:-true}" >/dev/null; then
        echo "Please install, as root: $*" >&2
        exit 2
    fi
    echo "Installing $*" >&2
    "${sudo[@]}" apt-get -qq update >&2 || true
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get -qq install --yes --no-install-recommends "$@" >&2
}

require_packages() {
    local installed
    installed=$(dpkg-query --show --showformat '${db:Status-Status}\n' "$@" 2>/dev/null || true)
    [ "$(grep -cx installed <<<"$installed")" = $# ] || install_packages "$@"
}

# None of these brings a service along.
libvirt_packages=(libvirt-clients libvirt-daemon libvirt-daemon-driver-qemu qemu-system-x86 iproute2)

set_up() {
    local extras=${1:-} wanted stamp
    stamp=.venv/installed-${extras:-plain}
    wanted="$PWD $(cat setup.cfg constraints.txt | cksum)"
    if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
        python3 -c 'import ensurepip' 2>/dev/null ||
            install_packages python3 python3-venv ca-certificates
        echo "Installing the Python packages into .venv" >&2
        [ -x .venv/bin/pip ] || python3 -m venv .venv
        .venv/bin/python -m pip install --quiet --disable-pip-version-check \
            --constraint constraints.txt --editable ".${extras:+[$extras]}" >&2
        echo "$wanted" >"$stamp"
    fi
    export PATH=$PWD/.venv/bin:$PATH
    # Where PYTHONDONTWRITEBYTECODE is set, each command of each test would compile it.
    python -m compileall -q neutron_ovn_migration
    neutron-ovn-migration lab fetch >/dev/null
}
