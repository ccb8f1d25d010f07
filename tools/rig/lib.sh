# shellcheck shell=bash
# Sourced by each record.sh inside the guest, in /run/demo. Cgroup paths have no leading slash.
set -eu
[ -d /run/guest ] || { echo 'lib.sh changes cgroups: run it through tools/rig/record' >&2; exit 2; }
CG=/sys/fs/cgroup
SCHED=sched:sched_switch,sched:sched_waking,sched:sched_wakeup,sched:sched_wakeup_new,sched:sched_migrate_task,sched:sched_stat_runtime,sched:sched_process_fork,sched:sched_process_exec,sched:sched_process_exit
IRQ=irq:irq_handler_entry,irq:irq_handler_exit,irq:softirq_entry,irq:softirq_exit,irq_vectors:local_timer_entry,irq_vectors:local_timer_exit,timer:hrtimer_expire_entry,timer:hrtimer_expire_exit
CGROUP=cgroup:cgroup_mkdir,cgroup:cgroup_rmdir,cgroup:cgroup_attach_task,cgroup:cgroup_freeze,cgroup:cgroup_unfreeze
longest_period_us=100000
mkdir -p res
mkfifo ready
exec 3<>ready

# without_runtime: leaves sched_stat_runtime out of the recording.
without_runtime() { SCHED=${SCHED/,sched:sched_stat_runtime/}; }

# group PATH: makes a cgroup with the cpu controller enabled all the way down.
group() {
    local dir=$CG part
    for part in ${1//\// }; do
        echo +cpu >"$dir/cgroup.subtree_control"
        dir+=/$part
        [ -d "$dir" ] || mkdir "$dir"
    done
}

# start PATH CPUS COMMAND...: runs COMMAND in the background in that cgroup, on those CPUs.
start() { (echo "$BASHPID" >"$CG/$1/cgroup.procs"; exec taskset -c "${@:2}") & }

# load PATH CPUS COMMAND...: makes the cgroup and starts one of demo's gated workloads in it.
load() {
    group "$1"
    start "$@" >>res/plan.txt 2>>errors.txt
    read -r -t 60 -u 3 || { echo "did not start: $*: $(<errors.txt)" >&2; exit 1; }
}

# quota PATH QUOTA_US PERIOD_US
quota() {
    echo "$2 $3" >"$CG/$1/cpu.max"
    longest_period_us=$(($3 > longest_period_us ? $3 : longest_period_us))
}

# weight PATH WEIGHT
weight() { echo "$2" >"$CG/$1/cpu.weight"; }

# victim PATH [CAUSE [BY]]: what PATH is meant to wait for. The first call names the main victim.
victim() { echo "victim /$1 ${2-} ${3+/$3}" >>res/plan.txt; }

# also CAUSE BY, rise CAUSE BY: the main victim's second cause, and the cause of a rise in its waits.
also() { echo "also $1 /$2" >>res/plan.txt; }
rise() { echo "rise $1 /$2" >>res/plan.txt; }

# snapshot: the kernel's accounting for every cgroup below the root, and for their threads.
snapshot() {
    local dir tid file line comm
    while read -r dir; do
        echo "group ${dir#"$CG"}"
        while read -r tid; do
            read -r line <"/proc/$tid/task/$tid/schedstat"
            read -r comm <"/proc/$tid/task/$tid/comm"
            echo "thread $tid $line $comm"
        done <"$dir/cgroup.threads"
        for file in cpu.max cpu.max.burst cpu.weight cpu.stat cpu.pressure; do
            [ -e "$dir/$file" ] || continue
            while read -r line; do echo "$file $line"; done <"$dir/$file"
        done
    done < <(find $CG -mindepth 1 -type d)
}

# scenario MS: records the whole machine while the workloads run for MS, between two snapshots.
# They sleep before and after, so the counters cover just what the trace does. A period timer
# goes on for two periods after its cgroup last ran, hence the settling time at both ends.
scenario() {
    local settle_ms=$((longest_period_us * 2 / 1000 + 50))
    taskset -pc 0 $$ >/dev/null
    sleep "${settle_ms}e-3"
    snapshot >res/before.txt
    perf record -q -N -a -m 2048 --all-cgroups -k CLOCK_MONOTONIC -e "$SCHED,$IRQ,$CGROUP" \
        -o res/perf.data -- ./demo run "$1" "$settle_ms"
    snapshot >res/after.txt
    echo "machine $(uname -r) $(nproc --all)" >>res/plan.txt
    find $CG -type d -printf '%i /%P\n' >res/cgroups.txt
    # Names for the function pointers in the hrtimer events.
    grep -E ' (sched_cfs_(period|slack)_timer|sched_rt_period_timer|tick_sched_timer|tick_nohz_handler|hrtimer_wakeup|watchdog_timer_fn|_text)$' \
        /proc/kallsyms >res/kallsyms.txt
    if [ -s errors.txt ]; then cat errors.txt >&2; exit 1; fi
    # The guest lingers while anything holds its output open.
    jobs -p | xargs kill
}
