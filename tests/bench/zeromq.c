/*
 * ZeroMQ PUSH and PULL over ipc://, with no proxy. Its I/O thread batches by itself; a batch here is packed into one
 * message. A large payload is written and read in the message's own buffer.
 */
#include <zmq.h>

#include "tests/bench/harness.h"

static void *endpoint;

static void
attach(bool worker, int id)
{
	int high_water = shape.size > (int)JOB ? 128 : shape.batch > 1 ? 1000 : 10000;

	endpoint = zmq_socket(zmq_ctx_new(), worker ? ZMQ_PULL : ZMQ_PUSH);
	CHECK(endpoint != NULL);
	CHECK(zmq_setsockopt(endpoint, ZMQ_SNDHWM, &high_water, sizeof(high_water)) == 0);
	CHECK(zmq_setsockopt(endpoint, ZMQ_RCVHWM, &high_water, sizeof(high_water)) == 0);
	for (int i = 0; i < shape.workers; i++) {
		char address[32];

		snprintf(address, sizeof(address), "ipc://worker%d", i);
		if (!worker)
			CHECK(zmq_connect(endpoint, address) == 0);
		else if (i == id)
			CHECK(zmq_bind(endpoint, address) == 0);
	}
}

static void
submit(const struct job *jobs, int n)
{
	CHECK(zmq_send(endpoint, jobs, n * JOB, 0) == (int)(n * JOB));
}

static void
submit_large(void)
{
	zmq_msg_t message;

	CHECK(zmq_msg_init_size(&message, shape.size) == 0);
	fill_large(zmq_msg_data(&message));
	CHECK(zmq_msg_send(&message, endpoint, 0) == shape.size);
}

static void
work(void)
{
	zmq_msg_t message;
	const char *data;

	zmq_msg_init(&message);
	CHECK(zmq_msg_recv(&message, endpoint, 0) == shape.batch * shape.size);
	data = zmq_msg_data(&message);
	if (shape.size > (int)JOB)
		handle_large(data);
	else
		for (int i = 0; i < shape.batch; i++)
			handle(data + i * JOB);
	zmq_msg_close(&message);
	complete(shape.batch);
}

const struct peer peers[] = {
	{ .name = "zeromq", .attach = attach, .submit = submit, .submit_large = submit_large, .work = work },
	{ 0 },
};
