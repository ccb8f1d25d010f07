# 4 CPUs. Twenty-four threads share a quota of 1.2 CPUs, beside an innocent hog.
. ./lib.sh
without_runtime
load svc/jvm 0-3 ./demo periodic worker 24 40000 4500
load batch 0-3 ./demo hog hog 1
weight batch 1
quota svc/jvm 120000 100000
victim svc/jvm throttled svc/jvm
scenario 2000
