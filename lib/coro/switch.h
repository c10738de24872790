/*
 * switch.h - changing stacks: assembly on x86-64 and AArch64, ucontext elsewhere or with -DWEIR_UCONTEXT.
 *
 * The switch is inline and ends in a jump. With no call and no return in it, the processor's return predictor stays in
 * step, and the compiler saves just the registers that are live. Its caller must never be inlined: the calling
 * convention then accounts for the vector registers that are not listed here.
 */
#ifndef WEIR_CORO_SWITCH_H
#define WEIR_CORO_SWITCH_H

#include <stddef.h>
#include <stdint.h>

#if defined(__clang__)
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif

#if defined(__x86_64__) && !defined(WEIR_UCONTEXT)

struct registers {
	void *sp, *fp;
	void (*pc)(void);
};

static inline void
registers_init(struct registers *r, char *base, size_t size, void (*entry)(void))
{
	void **return_address = (void **)(base + size) - 1;

	*return_address = NULL; /* ends a backtrace */
	*r = (struct registers){ .sp = return_address, .pc = entry };
}

static inline __attribute__((always_inline)) void
registers_switch(struct registers *from, struct registers *to)
{
	__asm__ volatile("leaq 1f(%%rip), %%rax\n\t"
			 "movq %%rsp, 0(%0)\n\t"
			 "movq %%rbp, 8(%0)\n\t"
			 "movq %%rax, 16(%0)\n\t"
			 "movq 0(%1), %%rsp\n\t"
			 "movq 8(%1), %%rbp\n\t"
			 "jmpq *16(%1)\n"
			 "1:\tendbr64"
			 : "+D"(from), "+S"(to)
			 :
			 : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
			 "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
			 "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
}

#elif defined(__aarch64__) && !defined(WEIR_UCONTEXT)

struct registers {
	void *sp, *fp;
	void (*pc)(void);
};

static inline void
registers_init(struct registers *r, char *base, size_t size, void (*entry)(void))
{
	*r = (struct registers){ .sp = base + size, .pc = entry };
}

/* A branch through x16 may land on a function's entry, or on "bti j" (hint 36), where targets are enforced. */
static inline __attribute__((always_inline)) void
registers_switch(struct registers *from, struct registers *to)
{
	register struct registers *x0 __asm__("x0") = from;
	register struct registers *x1 __asm__("x1") = to;

	__asm__ volatile("adr x16, 1f\n\t"
			 "mov x17, sp\n\t"
			 "stp x17, x29, [%0]\n\t"
			 "str x16, [%0, 16]\n\t"
			 "ldp x17, x29, [%1]\n\t"
			 "ldr x16, [%1, 16]\n\t"
			 "mov sp, x17\n\t"
			 "mov x30, xzr\n\t"
			 "br x16\n"
			 "1:\thint 36"
			 : "+r"(x0), "+r"(x1)
			 :
			 : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
			 "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28",
			 "x30", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13",
			 "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26",
			 "v27", "v28", "v29", "v30", "v31", "memory", "cc");
}

#else

#include <ucontext.h>

struct registers {
	void *sp; /* near enough, for the leak checker */
	ucontext_t context;
};

static OPAQUE __attribute__((unused)) void
registers_init(struct registers *r, char *base, size_t size, void (*entry)(void))
{
	getcontext(&r->context);
	r->context.uc_stack = (stack_t){ .ss_sp = base, .ss_size = size };
	r->context.uc_link = NULL;
	makecontext(&r->context, entry, 0);
	r->sp = base + size;
}

static inline void
registers_switch(struct registers *from, struct registers *to)
{
	from->sp = __builtin_frame_address(0);
	swapcontext(&from->context, &to->context);
}

#endif
#endif
