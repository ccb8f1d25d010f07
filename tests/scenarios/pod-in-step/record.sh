# 4 CPUs. Two busy containers share their pod's quota, and have unreached ones of their own. The
# timers of three other cgroups fire in step.
. ./lib.sh
without_runtime
load pod/app 1 ./demo periodic app 1 10000 6000
load pod/proxy 2 ./demo periodic proxy 1 13000 7000
for i in 1 2 3; do
    load "other$i" 3 ./demo periodic "calm$i" 1 $((20000 + i * 7000)) 1500
    quota "other$i" 40000 100000
done
quota pod 50000 100000
quota pod/app 45000 100000
quota pod/proxy 45000 100000
victim pod/app throttled pod
victim pod/proxy throttled pod
scenario 2000
