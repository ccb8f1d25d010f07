# 4 CPUs. Twenty unpinned containers, each with a quota and the default period. The even ones want
# about three times their quota; the odd ones stay far below theirs.
. ./lib.sh
without_runtime
digest() { sha256sum <<<"$1" | cut -c -64; }
for i in {0..19}; do
    id=$(digest "pod $i")
    uid=${id:0:8}_${id:8:4}_${id:12:4}_${id:16:4}_${id:20:12}
    path=kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod$uid.slice
    path+=/cri-containerd-$(digest "container $i").scope
    if ((i % 2 == 0)); then
        load "$path" 0-3 ./demo periodic "busy$i" 1 $((19000 + i * 1000)) $((3000 + i * 600))
        quota "$path" $((5000 + i * 500)) 100000
        victim "$path" throttled "$path"
    else
        load "$path" 0-3 ./demo periodic "calm$i" 1 $((50000 + i * 3000)) 1500
        quota "$path" $((30000 + i * 1000)) 100000
    fi
done
scenario 2000
