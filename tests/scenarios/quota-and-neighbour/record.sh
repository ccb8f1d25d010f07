# 2 CPUs. On CPU 1 the victim waits behind a heavier hog until its quota is gone,
# then for the next period.
. ./lib.sh
load shop/api 1 ./demo periodic victim 1 20000 18000
load batch 1 ./demo hog hog 1
quota shop/api 25000 100000
weight batch 150
victim shop/api throttled shop/api
also neighbour batch
scenario 3000
