#!/usr/bin/env bash
# Runs a command beside a real one-node Slurm: tests/one_node_slurm.sh COMMAND...
# Needs Debian's slurm-wlm, munge and iproute2. The cluster lives in namespaces of its own, whose only network is loopback.
set -euo pipefail
if [[ -z ${GAP_JAX_TEST_SLURM:-} ]]; then
  as_root=$([[ $EUID == 0 ]] || echo --map-root-user)
  GAP_JAX_TEST_SLURM=1 exec unshare $as_root --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi
PATH=$PATH:/usr/sbin
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, Slurm's address lookups find nothing
folder=$(mktemp --directory)
trap 'rm -rf "$folder"' EXIT
mkdir "$folder/state" "$folder/spool"
mungekey --create --keyfile="$folder/munge.key"
munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" --pid-file="$folder/munge.pid" \
  --log-file="$folder/munge.log" --seed-file="$folder/munge.seed" 2>/dev/null
export SLURM_CONF=$folder/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=64000
PartitionName=test Nodes=localhost Default=YES
CONF
slurmctld
slurmd
for _ in {1..60}; do
  [[ $(sinfo --noheader --format=%T) == idle ]] && break
  sleep 0.5
done
[[ $(sinfo --noheader --format=%T) == idle ]] || { cat "$folder"/slurm*.log; exit 1; }
"$@"
