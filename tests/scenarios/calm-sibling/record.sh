# 2 CPUs. Only the app has a quota. Its calm sibling shares its CPU, and their parent has none.
. ./lib.sh
without_runtime
load pod/app 1 ./demo periodic app 1 12000 7000
load pod/calm 1 ./demo periodic calm 1 9000 300
quota pod/app 30000 100000
victim pod/app throttled pod/app
scenario 2000
