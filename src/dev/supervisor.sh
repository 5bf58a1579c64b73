#!/bin/sh
# Runs the broker until it ends or standard input closes, then removes the scratch folder.
# Prints the broker's pid on the first line, and the end of its log once it is gone.
#
# Arguments: SCRATCH STOP_SIGNAL CLUSTER_ID JAVA [JVM_OPTION...]
# An empty CLUSTER_ID means that the data folder is formatted already.

scratch=$1 stop_signal=$2 cluster_id=$3
shift 3
properties=$scratch/kafka.properties
log=$scratch/kafka.log

# Both arrive when the parent dies, which is when there is cleaning up to do.
trap '' HUP PIPE
trap 'tail -n 30 "$log"; rm -rf "$scratch"' EXIT

if [ -n "$cluster_id" ]; then
    "$@" kafka.tools.StorageTool format --cluster-id="$cluster_id" --config "$properties" >>"$log" 2>&1 ||
        { echo && exit 1; }
fi

"$@" kafka.Kafka "$properties" >>"$log" 2>&1 &
broker=$!
echo "$broker"

# A background job reads /dev/null unless it is handed another descriptor.
exec 3<&0
{
    read -r _ <&3
    kill -s "$stop_signal" "$broker"
    kill -s CONT "$broker"
} >/dev/null &
watcher=$!

wait "$broker"
kill "$watcher"
wait
