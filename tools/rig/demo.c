/* Workloads with known behaviour.
 *
 * Gated workloads set up, write a line to ./ready and sleep until `demo run` opens the gate.
 * When the run ends they sleep for good, so counters read before and after cover exactly the run.
 * Their threads are NAME-0, NAME-1 and so on.
 *
 *   demo periodic NAME THREADS PERIOD_US WORK_US [EVERY SPIKE_US]
 *       burns WORK_US of CPU time once a period, or SPIKE_US in every EVERY-th;
 *       a missed period is skipped
 *   demo hog NAME THREADS [FROM_MS]     spins, from that far into the run
 *   demo flood NAME SOCKETS PERIOD_US   broadcasts on loopback to SOCKETS sockets that nobody
 *                                       reads: one long softirq, and few events, a packet
 *   demo listen NAME WORK_US            burns WORK_US for each of those broadcasts
 *   demo set NAME AT_MS FILE VALUE      writes VALUE to FILE and prints when
 *
 *   demo run MS SETTLE_MS               opens the gate for MS; ends SETTLE_MS after the last thread
 *
 * Not gated:
 *
 *   demo pingpong NAME PAIRS ROUNDS     pairs of processes pass a byte through pipes
 *   demo churn FOLDER COUNT EACH_US     makes and removes cgroups, and five threads for each, in EACH_US
 *                                       or more; every 25th cgroup has a quota, and is run in
 *   demo mix                            short-lived threads and processes with awkward names
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define US 1000L
#define MS 1000000L
#define PORT 9000
#define LOOPBACK_BROADCAST 0x7fffffff

/* Shared by all the processes of a run, through ./gate. */
static struct {
    atomic_int open, unfinished;
    long start, end;
} *gate;

static const char *name, *file, *value;
static long threads = 1, period, work, every, spike, from;
static int sock;
static void (*workload)(long index);

static void need(int ok, const char *what) {
    if (ok) return;
    perror(what);
    exit(1);
}

static long now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}

__attribute__((noinline)) static void burn(clockid_t clock, long ns) {
    for (long end = now(clock) + ns; now(clock) < end;)
        for (volatile int i = 0; i < 20000; i++) {}
}

static void sleep_until(long ns) {
    struct timespec t = {ns / 1000000000L, ns % 1000000000L};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &t, NULL);
}

/* Sleeps until the next period starts. Returns 0 instead if the run ends first. */
static int next_period(long *next) {
    do *next += period; while (*next < now(CLOCK_MONOTONIC));
    if (*next >= gate->end) return 0;
    sleep_until(*next);
    return 1;
}

static void periodic(long index) {
    long next = gate->start + period * index / threads;
    for (long round = 1; next_period(&next); round++)
        burn(CLOCK_THREAD_CPUTIME_ID, every && round % every == 0 ? spike : work);
}

static void hog(long index) {
    (void)index;
    if (from) sleep_until(gate->start + from);
    burn(CLOCK_MONOTONIC, gate->end - now(CLOCK_MONOTONIC));
}

static struct sockaddr_in broadcast_address(void) {
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(PORT), .sin_addr = {htonl(LOOPBACK_BROADCAST)}};
}

static int bound_socket(void) {
    struct sockaddr_in address = broadcast_address();
    int fd = socket(AF_INET, SOCK_DGRAM, 0), on = 1;
    need(fd >= 0, "socket");
    need(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "SO_REUSEADDR");
    need(!setsockopt(fd, SOL_SOCKET, SO_BROADCAST, &on, sizeof on), "SO_BROADCAST");
    need(!bind(fd, (struct sockaddr *)&address, sizeof address), "bind");
    return fd;
}

/* The byte sent says whether more will follow. */
static void flood(long index) {
    (void)index;
    struct sockaddr_in address = broadcast_address();
    long next = gate->start;
    for (char more = 1; more;) {
        more = next_period(&next);
        need(sendto(sock, &more, 1, 0, (struct sockaddr *)&address, sizeof address) == 1, "sendto");
    }
}

static void listener(long index) {
    (void)index;
    for (char more; recv(sock, &more, 1, 0) == 1 && more;)
        if (work) burn(CLOCK_THREAD_CPUTIME_ID, work);
}

static void set(long index) {
    (void)index;
    sleep_until(gate->start + from);
    need(write(open(file, O_WRONLY), value, strlen(value)) > 0, file);
    dprintf(STDOUT_FILENO, "change %ld %s %s\n", now(CLOCK_MONOTONIC), file, value);
}

static void map_gate(void) {
    int fd = open("gate", O_RDWR | O_CREAT, 0600);
    need(fd >= 0 && !ftruncate(fd, sizeof *gate), "gate");
    gate = mmap(NULL, sizeof *gate, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    need(gate != MAP_FAILED, "mmap");
}

static void *gated(void *index) {
    char comm[32];
    snprintf(comm, sizeof comm, "%s-%ld", name, (long)index);
    prctl(PR_SET_NAME, comm);
    while (!gate->open) syscall(SYS_futex, &gate->open, FUTEX_WAIT, 0, NULL, NULL, 0);
    workload((long)index);
    gate->unfinished--;
    for (;;) pause();
    return NULL;
}

static void run(long ns, long settle) {
    map_gate();
    gate->start = now(CLOCK_MONOTONIC);
    gate->end = gate->start + ns;
    gate->open = 1;
    syscall(SYS_futex, &gate->open, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    sleep_until(gate->end);
    while (gate->unfinished) usleep(20000);
    sleep_until(now(CLOCK_MONOTONIC) + settle);
}

static void pingpong(long pairs, long count) {
    for (long p = 0; p < pairs; p++) {
        int pipes[2][2];
        if (pipe(pipes[0]) || pipe(pipes[1])) exit(1);
        for (int side = 0; side < 2; side++) {
            if (fork()) continue;
            char byte = 0;
            for (long i = 0; i < count; i++) {
                if (side && read(pipes[0][0], &byte, 1) != 1) _exit(1);
                if (write(pipes[side][1], &byte, 1) != 1) _exit(1);
                if (!side && read(pipes[1][0], &byte, 1) != 1) _exit(1);
            }
            _exit(0);
        }
    }
    while (wait(NULL) > 0) {}
}

static void put(const char *folder, const char *leaf, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, leaf);
    int fd = open(path, O_WRONLY);
    need(write(fd, text, strlen(text)) > 0 && !close(fd), path);
}

static void *nothing(void *unused) { return unused; }

static void churn(const char *parent, long count, long each) {
    char folder[PATH_MAX / 2];
    for (long i = 0; i < count; i++) {
        long end = now(CLOCK_MONOTONIC) + each;
        snprintf(folder, sizeof folder, "%s/%d-%ld", parent, getpid(), i);
        need(!mkdir(folder, 0755), folder);
        if (i % 25 == 0) {
            put(folder, "cpu.max", "50000");
            put(folder, "cgroup.procs", "0");
            usleep(100);
            put("/sys/fs/cgroup", "cgroup.procs", "0");
        }
        need(!rmdir(folder), "rmdir");
        for (int j = 0; j < 5; j++) {
            pthread_t thread;
            need(!pthread_create(&thread, NULL, nothing, NULL) && !pthread_join(thread, NULL), "thread");
        }
        sleep_until(end);
    }
}

static void *brief(void *comm) {
    prctl(PR_SET_NAME, comm);
    for (int i = 0; i < 40; i++) {
        usleep(3000);
        burn(CLOCK_THREAD_CPUTIME_ID, 700000);
        if (i % 8 == 0) sched_yield();
    }
    return NULL;
}

static void mix(void) {
    static char *comms[] = {"worker", "worker", "two words", "a:b [1] ==> c", "na\xc3\xafve", "fifteen-letters"};
    pthread_t t[6];
    pid_t stopped = fork();
    if (!stopped) { prctl(PR_SET_NAME, "stopped"); burn(CLOCK_THREAD_CPUTIME_ID, 150000000); _exit(0); }
    for (int i = 0; i < 6; i++) pthread_create(&t[i], NULL, brief, comms[i]);
    usleep(20000); kill(stopped, SIGSTOP);
    usleep(30000); kill(stopped, SIGCONT);
    pingpong(2, 150);
    for (int i = 0; i < 6; i++) pthread_join(t[i], NULL);
    if (!fork()) { execl("/bin/true", "true", NULL); _exit(1); }
    wait(NULL);
}

/* Sets up the gated workload that the arguments name. Returns 0 if they name none. */
static int configure(const char *mode, int count, char **args) {
    if (!strcmp(mode, "periodic") && (count == 3 || count == 5)) {
        workload = periodic;
        threads = atol(args[0]), period = atol(args[1]) * US, work = atol(args[2]) * US;
        if (count == 5) every = atol(args[3]), spike = atol(args[4]) * US;
    } else if (!strcmp(mode, "hog") && (count == 1 || count == 2)) {
        workload = hog;
        threads = atol(args[0]);
        if (count == 2) from = atol(args[1]) * MS;
    } else if (!strcmp(mode, "flood") && count == 2) {
        workload = flood;
        long sockets = atol(args[0]);
        period = atol(args[1]) * US;
        need(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){sockets + 64, sockets + 64}), "setrlimit");
        while (sockets--) sock = bound_socket();
    } else if (!strcmp(mode, "listen") && count == 1) {
        workload = listener;
        work = atol(args[0]) * US, sock = bound_socket();
    } else if (!strcmp(mode, "set") && count == 3) {
        workload = set;
        from = atol(args[0]) * MS, file = args[1], value = args[2];
    }
    return workload != NULL;
}

int main(int argc, char **argv) {
    if (argc == 2 && !strcmp(argv[1], "mix")) {
        mix();
    } else if (argc == 4 && !strcmp(argv[1], "run")) {
        run(atol(argv[2]) * MS, atol(argv[3]) * MS);
    } else if (argc == 5 && !strcmp(argv[1], "churn")) {
        churn(argv[2], atol(argv[3]), atol(argv[4]) * US);
    } else if (argc == 5 && !strcmp(argv[1], "pingpong")) {
        prctl(PR_SET_NAME, argv[2]);
        pingpong(atol(argv[3]), atol(argv[4]));
    } else if (argc > 3 && configure(argv[1], argc - 3, argv + 3)) {
        name = argv[2];
        map_gate();
        gate->unfinished += threads;
        pthread_t thread;
        for (long i = 1; i < threads; i++)
            need(!pthread_create(&thread, NULL, gated, (void *)i), "pthread_create");
        need(write(open("ready", O_WRONLY), "\n", 1) == 1, "ready");
        gated(0);
    } else {
        fputs("demo: wrong arguments; see the top of demo.c\n", stderr);
        return 2;
    }
    return 0;
}
