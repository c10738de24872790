/* A private brokerd for one run, with default settings but for what the shape asks. */
#ifndef BENCH_BROKER_H
#define BENCH_BROKER_H

#include <stdbool.h>

#include <weir/client.h>

/* Chooses the broker's name, for this process and its children, and writes its configuration. */
void broker_configure(bool durable);

void broker_start(void); /* returns once brokerd is up */
void broker_kill(void);
void broker_remove_segment(void);
int64_t broker_segment_bytes(void);
uint64_t broker_jobs_held(void);

/* Valid until the next call. */
const char *queue_name(int index);

/* All shape.queues of them, on a new handle. */
struct weir_queue **open_queues(void);

_Noreturn void weir_failed(const char *call, int error, const char *file, int line);
#define CHECK_WEIR(call)                                                \
	do {                                                            \
		int error_ = (call);                                    \
		if (error_ != 0)                                        \
			weir_failed(#call, error_, __FILE__, __LINE__); \
	} while (0)

#endif
