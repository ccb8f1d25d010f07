# 2 CPUs. A SCHED_FIFO thread takes the victim's CPU for 40 ms in every 130.
. ./lib.sh
without_runtime
load shop/web 1 ./demo periodic victim 1 10000 3000
load audio 1 chrt -f 50 ./demo periodic mixer 1 130000 40000
victim shop/web realtime audio
scenario 3000
