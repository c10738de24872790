/*
 * step.h - named points at which the chaos tests kill or freeze a process. A release build has none.
 *
 * One follows each write to shared memory or the store that another process can see. The name is a string literal.
 */
#ifndef WEIR_SHM_STEP_H
#define WEIR_SHM_STEP_H

#ifdef WEIR_STEPS
void step_reached(const char *name);
#define STEP(name) step_reached(name)
#else
#define STEP(name) ((void)0)
#endif

#endif
