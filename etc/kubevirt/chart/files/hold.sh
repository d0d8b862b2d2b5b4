# Usage: sh hold.sh FOLDER SECONDS. The kubelet keeps the files in FOLDER current.
# Any other exit code than 0 would fail the migration.
trap 'exit 0' EXIT TERM INT
# In hundredths of a second, on a clock that nobody sets.
clock() { read -r now _ </proc/uptime; now=${now%.*}${now#*.}; }
clock
deadline=$((now + $2 * 100))
while [ "$now" -lt "$deadline" ]; do
    read -r migration <"$1/migration"
    read -r released <"$1/released"
    # A launcher inherits its VMI's annotations, so only this migration's UID counts.
    if [ -n "$released" ] && [ "$released" = "$migration" ]; then
        echo "The controller has released migration $migration"
        exit
    fi
    sleep 0.1
    clock
done
echo "Not released after $2 s, so the migration goes on without"
