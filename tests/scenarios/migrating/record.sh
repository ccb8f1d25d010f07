# 4 CPUs. Four unpinned threads share a quota, and move between CPUs among three innocent hogs.
. ./lib.sh
without_runtime
load shop/api 0-3 ./demo periodic victim 4 7000 2000
load batch 0-3 ./demo hog hog 3
quota shop/api 50000 100000
weight batch 10
victim shop/api throttled shop/api
scenario 3000
