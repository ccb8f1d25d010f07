# 1 CPU. The victim wants half of it, and its quota is 5 ms in every 25.
. ./lib.sh
load shop/api 0 ./demo periodic victim 1 14000 7000
quota shop/api 5000 25000
victim shop/api throttled shop/api
scenario 3000
