/* The processes of one benchmark run, and its scratch folder. However the run ends, they go with it. */
#ifndef BENCH_PROCESS_H
#define BENCH_PROCESS_H

#include <sys/types.h>

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_PROCESSES 1024
#define SOCKET_FILE "server.sock"

_Noreturn void fail(const char *what, const char *file, int line);
#define CHECK(x) ((x) ? (void)0 : fail(#x, __FILE__, __LINE__))

/* Moves into a new folder under $TMPDIR, or else /var/tmp, which is on a disk. */
void begin_run(void);

pid_t fork_child(void);
pid_t spawn_child(const char *const argv[]);
void kill_child(pid_t);
void reap_child(pid_t);
void end_children(void);

int64_t children_cpu_ns(void);
int64_t children_private_bytes(void);

int64_t now_ns(void);
void *shared(size_t size);

int free_port(void);
int dial(int port); /* 127.0.0.1, or SOCKET_FILE for port 0 */
void start_server(const char *const argv[], int port);

#endif
