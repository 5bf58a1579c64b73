#!/bin/sh
# Runs a server until it ends or standard input closes, then removes the scratch folder.
# Prints the server's pid on the first line, and the end of its log once it is gone.
#
# Arguments: SCRATCH STOP_SIGNAL PREPARATION MAIN JAVA [JVM_OPTION...]
# PREPARATION, which may be empty, and MAIN each hold more arguments for a run of JAVA, one a line.
# shellcheck disable=SC2086 # Those two are split at line ends.

scratch=$1 stop_signal=$2 preparation=$3 main=$4
shift 4
log=$scratch/server.log
set -f
IFS='
'

# Both arrive when the parent dies, which is when there is cleaning up to do.
trap '' HUP PIPE
trap 'tail -n 30 "$log"; rm -rf "$scratch"' EXIT

if [ -n "$preparation" ]; then
    "$@" $preparation >>"$log" 2>&1 || { echo && exit 1; }
fi

"$@" $main >>"$log" 2>&1 &
server=$!
echo "$server"

# A background job reads /dev/null unless it is handed another descriptor.
exec 3<&0
{
    read -r _ <&3
    kill -s "$stop_signal" "$server"
    kill -s CONT "$server"
} >/dev/null &
watcher=$!

wait "$server"
kill "$watcher"
wait
