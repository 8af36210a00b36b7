/* Starts as many threads as its argument says, which all sleep. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *sleeper(void *unused) {
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 32 * 1024);
    pthread_attr_setguardsize(&small, 0);
    for (int left = atoi(argv[1]); left > 0; left--) {
        pthread_t thread;
        if (pthread_create(&thread, &small, sleeper, NULL)) return 1;
    }
    puts("asleep");
    fflush(stdout);
    sleeper(NULL);
}
