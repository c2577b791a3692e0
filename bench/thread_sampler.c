// Samples which thread is using a core, and whether it holds the GIL. bench/jobs.py compiles it.
// The timer counts CPU time, so other work on the machine does not bend the shares.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

int PyGILState_Check(void);

enum { kMostSamples = 1 << 20 };
int samples[kMostSamples];  // Each is a thread's id, negated if it held the GIL.
int count;

static void sample(int signal) {
  const int place = __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED);
  if (place < kMostSamples) samples[place] = PyGILState_Check() ? -gettid() : gettid();
}

// Starts anew with so many microseconds between samples, or stops for 0.
void sample_every(int microseconds) {
  if (microseconds) count = 0;
  sigaction(SIGPROF, &(struct sigaction){.sa_handler = sample, .sa_flags = SA_RESTART}, 0);
  setitimer(ITIMER_PROF, &(struct itimerval){{0, microseconds}, {0, microseconds}}, 0);
}
