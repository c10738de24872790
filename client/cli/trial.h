/* trial.h - one load test of weir tune: a private broker and a worker at one concurrency, measured at cap after cap. */
#ifndef WEIR_CLI_TRIAL_H
#define WEIR_CLI_TRIAL_H

#include <weir/client.h>

#include "client/cli/private.h"

enum { TRIAL_CAP_MAX = 16384 };

struct workload {
	char *const *command;
	const char *worker_queue; /* NULL: the command is run once for each job */
	const char *payload;
	int64_t duration, target;
};

/* A broker and its worker. */
struct rig {
	const struct workload *workload;
	uint32_t concurrency;
	struct private_broker broker;
	struct child worker;
	int log; /* the worker's standard error */
	struct weir *weir;
	struct weir_queue *queue;
};

struct measures {
	uint32_t concurrency, cap;
	double throughput; /* jobs a second */
	double refused;	   /* a share of those offered */
	int64_t median, p99;
	bool cut_short; /* some jobs outlasted the trial, so p99 is a lower bound */
};

/* These exit if the command fails. Caps must not fall from one trial to the next; rate 0 keeps the queue full. */
void rig_start(struct rig *, const struct workload *, uint32_t concurrency);
struct measures rig_measure(struct rig *, uint32_t cap, double rate);
void rig_remove(struct rig *);

#endif
