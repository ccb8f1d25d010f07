/* A library to preload: ten times a second it adds the bytes of heap in use to the file "heap".
 * Resident memory would hide a leak in what was freed earlier. */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *report(void *file) {
    for (;; usleep(100000)) {
        struct mallinfo2 heap = mallinfo2();
        fprintf(file, "%zu\n", heap.uordblks + heap.hblkhd);
        fflush(file);
    }
    return NULL;
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, report, fopen("heap", "w"));
}
