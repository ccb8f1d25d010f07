/* sleeper MODE COUNT: sleeps COUNT times in a known stack, or for ever if COUNT is 0. It is built
 * with -O2 and no frame pointers, and as deep-sleeper with them. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
/* Work after a call keeps it from becoming a jump. */
#define AFTER() __asm__ volatile("" ::: "memory")

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

FRAME void nap(void) __asm__("_ZN4shop3napEv");
FRAME void nap(void) { usleep(5000); AFTER(); }

FRAME void burn(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 50; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {}
}

FRAME void *lock_index(void *unused) {
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    return unused;
}

FRAME void contend(void) {
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    pthread_create(&thread, NULL, lock_index, NULL);
    nap();
    pthread_mutex_unlock(&mutex);
    pthread_join(thread, NULL);
}

FRAME void await_work(void) {
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec += 5000000) / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_mutex_lock(&mutex);
    pthread_cond_timedwait(&never, &mutex, &until);
    pthread_mutex_unlock(&mutex);
}

/* Sleeps with a secret in its registers and all over its stack, where a frame pointer leads to it. */
FRAME void keep_secret(void) {
    long secret, stack[64], result = 23; /* select */
    struct timeval pause = {0, 5000};
    memcpy(&secret, "hushhush", 8);
    for (int i = 0; i < 64; i++) stack[i] = secret;
    stack[0] = (long)&stack[2];
    register long none __asm__("r10") = 0, timeout __asm__("r8") = (long)&pause;
    /* With no descriptors to watch, select reads none of its sets. */
    __asm__ volatile("xchg %%rbx, %%rbp; syscall; xchg %%rbx, %%rbp"
                     : "+a"(result)
                     : "D"(0), "S"(secret), "d"(secret), "r"(none), "r"(timeout), "b"(stack)
                     : "rcx", "r11", "memory");
}

/* Its frames together are far larger than the copy of a stack. */
FRAME void descend(int depth) {
    volatile char room[512];
    room[0] = 0;
    depth ? descend(depth - 1) : nap();
    room[1] = room[0];
}

FRAME void deep(void) { descend(19); AFTER(); }

/* Calls nap from code that it has made itself, and names in a perf map. */
FRAME void interpret(void) {
    static void (*compiled)(void (*)(void));
    /* push rbp; mov rbp, rsp; call rdi; pop rbp; ret */
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    if (!compiled) {
        char path[64];
        void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        compiled = memcpy(page, code, sizeof code);
        sprintf(path, "/tmp/perf-%d.map", getpid());
        FILE *map = fopen(path, "w");
        fprintf(map, "%lx %zx JS:serve app.js:3\n", (long)page, sizeof code);
        fclose(map);
    }
    compiled(nap);
    AFTER();
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } modes[] = {
        {"nap", nap}, {"burn", burn}, {"mutex", contend}, {"condition", await_work},
        {"secret", keep_secret}, {"deep", deep}, {"jit", interpret},
    };
    for (size_t mode = 0; argc == 3 && mode < sizeof modes / sizeof *modes; mode++) {
        if (strcmp(argv[1], modes[mode].name)) continue;
        for (int count = atoi(argv[2]), done = 0; !count || done < count; done++) modes[mode].run();
        return 0;
    }
    return 2;
}
