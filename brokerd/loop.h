/* loop.h - brokerd at work: the event loop, its turns, and signals. */
#ifndef WEIR_BROKERD_LOOP_H
#define WEIR_BROKERD_LOOP_H

/* Until loop_run() is ready for them, so that none is lost to an upgrade or kills a brokerd that is starting. */
void loop_block_signals(void);
_Noreturn void loop_run(void);

#endif
