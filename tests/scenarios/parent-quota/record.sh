# 2 CPUs. The quota is on /pod. The victim needs little of it; a sibling on the other CPU burns the rest.
. ./lib.sh
load pod/app 1 ./demo periodic victim 1 13000 2000
load pod/sidecar 0 ./demo hog sidecar 1
quota pod 40000 100000
victim pod/app throttled pod
scenario 3000
