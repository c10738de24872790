/* What the machine allows with no broker in the way: a ring, a pair of semaphores, and a Unix socket. */
#include <sys/socket.h>

#include <semaphore.h>

#include "tests/bench/harness.h"

#define SLOTS 16384

/* One producer and one consumer, which cache each other's index and publish their own once a batch. */
static struct {
	_Alignas(128) _Atomic uint64_t head;
	_Alignas(128) _Atomic uint64_t tail;
	_Alignas(128) struct job slots[SLOTS];
} * ring;
static uint64_t head, tail; /* this process's view */

static void
ring_start(void)
{
	CHECK(shape.producers == 1 && shape.workers == 1);
	ring = shared(sizeof(*ring));
}

/* Spinners get a core each: sharing one would measure the time slice. */
static void
ring_attach(bool worker, int id)
{
	(void)id;
	use_only_core(worker);
}

/* Polling flat out would steal the index's cache line on every message. */
static void
back_off(void)
{
	for (volatile int i = 0; i < 20000; i++)
		continue;
}

static void
ring_submit(const struct job *jobs, int n)
{
	while (head + n - tail > SLOTS) {
		back_off();
		tail = atomic_load_explicit(&ring->tail, memory_order_acquire);
	}
	for (int i = 0; i < n; i++)
		ring->slots[head++ % SLOTS] = jobs[i];
	atomic_store_explicit(&ring->head, head, memory_order_release);
}

static void
ring_work(void)
{
	while (tail == head) {
		back_off();
		head = atomic_load_explicit(&ring->head, memory_order_acquire);
	}
	for (int i = 0; i < shape.batch; i++)
		handle(&ring->slots[tail++ % SLOTS]);
	atomic_store_explicit(&ring->tail, tail, memory_order_release);
	complete(shape.batch);
}

static struct {
	_Alignas(128) struct job job;
	_Alignas(128) sem_t request;
	sem_t reply;
	atomic_bool full;
} * mailbox;

static void
semaphore_start(void)
{
	mailbox = shared(sizeof(*mailbox));
	CHECK(sem_init(&mailbox->request, 1, 0) == 0 && sem_init(&mailbox->reply, 1, 0) == 0);
}

static void
semaphore_call(struct job *job)
{
	mailbox->job = *job;
	CHECK(sem_post(&mailbox->request) == 0 && sem_wait(&mailbox->reply) == 0);
	*job = mailbox->job;
}

static void
semaphore_serve(void)
{
	sem_wait(&mailbox->request);
	transform(&mailbox->job);
	sem_post(&mailbox->reply);
}

/* Only for a rate so low that each job is taken before the next is sent. */
static void
semaphore_submit(const struct job *job, int n)
{
	CHECK(n == 1);
	while (atomic_load(&mailbox->full))
		usleep(100);
	mailbox->job = *job;
	atomic_store(&mailbox->full, true);
	CHECK(sem_post(&mailbox->request) == 0);
}

static void
semaphore_work(void)
{
	sem_wait(&mailbox->request);
	handle(&mailbox->job);
	atomic_store(&mailbox->full, false);
	complete(1);
}

static int ends[2];

static void
socket_start(void)
{
	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
}

static void
socket_call(struct job *job)
{
	CHECK(send(ends[0], job, JOB, 0) == JOB && recv(ends[0], job, JOB, 0) == JOB);
}

static void
socket_serve(void)
{
	struct job job;

	CHECK(recv(ends[1], &job, JOB, 0) == JOB);
	transform(&job);
	CHECK(send(ends[1], &job, JOB, 0) == JOB);
}

const struct peer peers[] = {
	{ .name = "ring", .start = ring_start, .attach = ring_attach, .submit = ring_submit, .work = ring_work },
	{ .name = "semaphore",
	    .start = semaphore_start,
	    .submit = semaphore_submit,
	    .work = semaphore_work,
	    .call = semaphore_call,
	    .serve = semaphore_serve },
	{ .name = "socket", .start = socket_start, .call = socket_call, .serve = socket_serve },
	{ 0 },
};
