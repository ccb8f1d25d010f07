# 2 CPUs. Loopback broadcasts from CPU 0 are steered to CPU 1, where each wakes the victim and
# then keeps the NET_RX softirq busy with thousands of other sockets.
. ./lib.sh
without_runtime
echo 2 >/sys/class/net/lo/queues/rx-0/rps_cpus
load net/flood 0 ./demo flood flood 3000 30000
# Sockets are served newest first, except that the very newest comes last. Waking the agent
# then also updates the run queue's clock, without which schedstat misses the victim's wait.
load shop/web 1 ./demo listen victim "${WORK_US-2000}"
load net/agent 1 ./demo listen agent 0
victim shop/web interrupt
scenario 3000
