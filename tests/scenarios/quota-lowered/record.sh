# 2 CPUs. Heavier hogs share the victim's CPU throughout and cause most of its waiting. After
# 3 s its quota is lowered, and throttling explains the rise.
. ./lib.sh
load shop/api 1 ./demo periodic victim 1 70000 16000
load batch 1 ./demo hog hog 2
load '' 0 ./demo set operator 3000 "$CG/shop/api/cpu.max" '5000 100000'
quota shop/api 80000 100000
weight batch 300
victim shop/api neighbour batch
also throttled shop/api
rise throttled shop/api
scenario 3800
