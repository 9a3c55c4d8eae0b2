/* Uses ZeroMQ from two threads, rightly or wrongly as the argument says. ThreadSanitizer must
 * report each wrong use in spite of tests/tsan.supp, and nothing else. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zmq.h>

enum {
    LOAN_BYTES = 256
};

static void *sender, *receiver;
static char lent[LOAN_BYTES];
static long releases;
static atomic_bool turn;

/* The threads take turns in a way that orders nothing, so each race is certain and harmless. */
static void pass_turn(void)
{
    atomic_store_explicit(&turn, true, memory_order_relaxed);
}

static void await_turn(void)
{
    while (!atomic_load_explicit(&turn, memory_order_relaxed))
        sched_yield();
}

static void require(bool condition)
{
    if (!condition) {
        printf("ZeroMQ failed: %s\n", zmq_strerror(zmq_errno()));
        exit(1);
    }
}

static void *send_in_turn(void *unused)
{
    await_turn();
    require(zmq_send(sender, "b", 1, 0) == 1);
    return unused;
}

static void share_socket(void)
{
    pthread_t thread;
    require(pthread_create(&thread, NULL, send_in_turn, NULL) == 0);
    require(zmq_send(sender, "a", 1, 0) == 1);
    pass_turn();
    pthread_join(thread, NULL);
}

static void count_release(void *data, void *hint)
{
    (void)data, (void)hint;
    releases++;
}

static void *receive_in_turn(void *unused)
{
    char copy[LOAN_BYTES];
    await_turn();
    require(zmq_recv(receiver, copy, sizeof copy, 0) == sizeof copy);
    return unused;
}

/* Within a process, it is the receiver's thread that releases a message. */
static void lend(const char *use)
{
    pthread_t thread;
    require(pthread_create(&thread, NULL, receive_in_turn, NULL) == 0);
    zmq_msg_t message;
    require(zmq_msg_init_data(&message, lent, sizeof lent, count_release, NULL) == 0);
    lent[0] = 1;
    releases = 0;
    require(zmq_msg_send(&message, sender, 0) == sizeof lent);
    if (strcmp(use, "lent_buffer") == 0)
        lent[0] = 2;
    if (strcmp(use, "release_function") == 0)
        releases = -1;
    pass_turn();
    pthread_join(thread, NULL);
    printf("released %ld\n", releases);
}

int main(int count, char **arguments)
{
    const char *use = count > 1 ? arguments[1] : "";
    void *context = zmq_ctx_new();
    sender = zmq_socket(context, ZMQ_PAIR);
    receiver = zmq_socket(context, ZMQ_PAIR);
    require(zmq_bind(receiver, "inproc://races") == 0);
    require(zmq_connect(sender, "inproc://races") == 0);
    if (strcmp(use, "shared_socket") == 0)
        share_socket();
    else
        lend(use);
    zmq_close(sender);
    zmq_close(receiver);
    return zmq_ctx_term(context);
}
