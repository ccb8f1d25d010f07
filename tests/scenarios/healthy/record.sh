# 2 CPUs. A periodic service well inside its quota, beside a light job. Nothing is wrong.
. ./lib.sh
load shop/web 0-1 ./demo periodic victim 2 20000 2000
load cron 0-1 ./demo periodic tidy 1 170000 1000
quota shop/web 80000 100000
victim shop/web
scenario 3000
