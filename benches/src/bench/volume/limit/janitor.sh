# Removes a run's cgroups once its standard input ends, which it also does when the run is killed.
# Arguments: the parent cgroup, the limited one, and the one for the parent's other processes.
trap '' HUP INT TERM PIPE
read -r _

if grep -qs '^oom_kill [1-9]' "$2/memory.oom_control" "$2/memory.events"; then
    echo 'error: the kernel killed a process of the run for exceeding the memory limit' >&2
    echo '  fix: pass a higher --memory-limit, a smaller --pool or fewer --workers' >&2
fi
# Version 2 takes no process back while it hands a controller down.
if [ -d "$3" ]; then
    echo -memory >"$1/cgroup.subtree_control"
fi
for group in "$2" "$3"; do
    tries=0
    while [ -d "$group" ]; do
        # A process that is dying cannot be moved, and takes a moment to leave.
        for process in $(cat "$group/cgroup.procs"); do
            echo "$process" >"$1/cgroup.procs"
        done 2>/dev/null
        rmdir "$group" 2>/dev/null && break
        tries=$((tries + 1))
        if [ "$tries" -ge 300 ]; then
            rmdir "$group"
            break
        fi
        sleep 0.1
    done
done
