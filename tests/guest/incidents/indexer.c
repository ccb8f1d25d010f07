// indexer MS: four workers on CPU 0 share a mutex with a compactor on CPU 1, which holds it for
// that much CPU time after each pause.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t index_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long entries;

static void become(const char *name, int cpu) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) || pthread_setname_np(pthread_self(), name)) abort();
}

static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static __attribute__((noinline)) void add_entry(void) {
    pthread_mutex_lock(&index_lock);
    entries++;
    pthread_mutex_unlock(&index_lock);
}

static __attribute__((noinline)) void compact(double ms) {
    pthread_mutex_lock(&index_lock);
    for (double end = cpu_ms() + ms; cpu_ms() < end;)
        for (int i = 0; i < 10000; i++) entries++;
    pthread_mutex_unlock(&index_lock);
}

static void *work(void *unused) {
    become("worker", 0);
    for (;;) {
        add_entry();
        usleep(300000);
    }
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    pthread_t worker;
    for (int i = 0; i < 4; i++) {
        pthread_create(&worker, NULL, work, NULL);
        // Workers that wake together would wait for each other.
        usleep(75000);
    }
    become("compactor", 1);
    fputs("ready\n", stderr);
    for (;;) {
        usleep(170000);
        compact(atof(argv[1]));
    }
}
