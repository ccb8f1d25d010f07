# 2 CPUs. Six threads that each want a third of a CPU are confined to one. There is no quota.
. ./lib.sh
without_runtime
load shop/web 1 ./demo periodic victim 6 24000 8000
victim shop/web self
scenario 3000
