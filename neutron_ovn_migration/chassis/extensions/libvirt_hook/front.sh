#!/bin/sh
# Written by "neutron-ovn-migration chassis hook install".
#
# It holds an incoming migration until the guest's OVN ports have their flows.
# libvirt calls it as: DOMAIN OPERATION SUB-OPERATION EXTRA, with the XML as input.

state=@STATE_DIR
python=@PYTHON
client=@CLIENT

exec >/dev/null # libvirt would take any output for the domain's new XML.
PATH=$PATH:/usr/bin:/bin
key=$1
[ ${#key} -le 200 ] || key=$(printf %s "$key" | sha256sum) # For a file name's sake.
marker=$state/incoming-$key
note=$state/missed-$key
status=/run/libvirt/qemu/$1.xml

complain() {
    printf 'ovn-migration: %s\n' "$2" >&2
    logger -t ovn-migration -p daemon.warning -- "$1: $2" 2>/dev/null
}

is_managed() { [ -e "$marker" ] && [ -e "$state/manage-ports" ]; }

is_incoming() {
    # The arguments are those of a plain start, and an offline migration leaves a marker.
    if [ -r "$status" ]; then
        grep -q "<job .*async='migration in'" "$status"
    else
        [ -e "$marker" ]
    fi
}

call=$2
case $call in
    migrate)
        said=$({ [ -d "$state" ] || mkdir -p "$state" && true >"$marker"; } 2>&1) ||
            complain "$1" "cannot mark the migration as incoming ($said); libvirt goes on"
        exit 0
        ;;
    prepare | stopped) is_managed || exit 0 ;;
    started) is_incoming || { is_managed && call=booted; } || exit 0 ;;
    release)
        [ ! -e "$marker" ] || rm -f "$marker" "$note"
        exit 0
        ;;
    *) exit 0 ;; # Above all "reconnect", where a failure kills a running guest.
esac

# If no agent answers, one that manages the ports must request them when it is back.
[ ! -e "$note" ] || [ "$call" != stopped ] || rm -f "$note"
[ "$call" = started ] && [ -e "$state/manage-ports" ] || note=

[ -x "$python" ] || python=python3 # libvirt may run in a container.
said=$("$python" -IS -c "$client" "$state/hook.sock" "$call" "$note" 2>&1)
code=$?
[ "$code" != 0 ] || [ -n "$said" ] || exit 0

# Only the agent's own word aborts a migration.
case $code:$said in
    0:abort\ *) said="${said#abort }" code=1 ;;
    0:*) said="$said; libvirt goes on" ;;
    *) said="Python failed with status $code${said:+ ($said)}; libvirt goes on" code=0 ;;
esac
complain "$1" "$said"
exit "$code"
