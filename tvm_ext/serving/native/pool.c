// The workers that all models of a process share.
//
// A caller posts one task to each free worker, does the first itself, and then takes back any that
// has not started. So it never waits for a worker that sleeps, serves another caller, or has lost
// its core to another process. TVM's parallel loops have no barriers, so any thread may run a task.

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_THREADS = 512 };

// A thread that waits keeps its core for about as long as it would take to be woken. It then offers
// the core to others while it looks, for as long as a serial kernel may take, and then sleeps.
enum { SPIN_NS = 5000, YIELD_NS = 400000 };

typedef struct {
  void* barrier;
  int32_t count;
} Team;
typedef int (*Body)(int task, Team* team, void* data);

typedef enum { FREE, RESERVED, POSTED, RUNNING, DONE } State;

typedef struct {
  _Alignas(128) _Atomic State state;
  _Atomic int sleepers;
  Body body;
  void* data;
  Team team;
  int task, status;
  uint64_t float_mode;
  pthread_mutex_t mutex;
  pthread_cond_t changed;
} Worker;

static Worker workers[MOST_THREADS - 1];
static _Atomic int started, callers;
static atomic_flag starting = ATOMIC_FLAG_INIT;
static int cores = 1;
// The threads of the model that this thread is calling; 0 outside a call.
static _Thread_local int wanted;

// Workers round, and flush denormals, as their caller does. Else results would depend on their count.
#if defined(__x86_64__)
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3fu; }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
static void relax(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static void relax(void) { __asm__ volatile("yield"); }
#else
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) {}
static void relax(void) {}
#endif

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int move(Worker* worker, State from, State to) {
  return worker->state == from && atomic_compare_exchange_strong(&worker->state, &from, to);
}

static void announce(Worker* worker, State state) {
  worker->state = state;
  if (worker->sleepers) {
    pthread_mutex_lock(&worker->mutex);
    pthread_mutex_unlock(&worker->mutex);
    pthread_cond_broadcast(&worker->changed);
  }
}

// Returns once `state` is reached, or after any sleep: a worker that was woken too late for its
// task should be awake for the next.
static void await(Worker* worker, State state) {
  for (int64_t start = now(), waited = 0; waited < YIELD_NS; waited = now() - start) {
    for (int look = 0; look < 16; ++look, relax())
      if (worker->state == state) return;
    if (waited > SPIN_NS) sched_yield();
  }
  pthread_mutex_lock(&worker->mutex);
  ++worker->sleepers;
  if (worker->state != state) pthread_cond_wait(&worker->changed, &worker->mutex);
  --worker->sleepers;
  pthread_mutex_unlock(&worker->mutex);
}

static void* work(void* argument) {
#ifdef __linux__
  cpu_set_t allowed;  // those of the process, even if the first caller was pinned
  if (!sched_getaffinity(getpid(), sizeof allowed, &allowed))
    sched_setaffinity(0, sizeof allowed, &allowed);
  pthread_setname_np(pthread_self(), "tvm-ext");
#endif
  for (Worker* self = argument;; await(self, POSTED)) {
    if (!move(self, POSTED, RUNNING)) continue;
    if (float_mode() != self->float_mode) set_float_mode(self->float_mode);
    self->status = self->body(self->task, &self->team, self->data);
    announce(self, DONE);
  }
}

// If a thread cannot start, the callers do its share.
static void start_workers(int count) {
  if (started >= count || atomic_flag_test_and_set(&starting)) return;
  sigset_t all, before;  // signals are for the program's own threads
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pthread_t thread; started < count; ++started) {
    Worker* worker = &workers[started];
    worker->state = FREE, worker->sleepers = 0;
    pthread_mutex_init(&worker->mutex, NULL);
    pthread_cond_init(&worker->changed, NULL);
    if (pthread_create(&thread, NULL, work, worker)) break;
    pthread_detach(thread);
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  atomic_flag_clear(&starting);
}

static void after_fork(void) {
  started = 0, callers = wanted > 0;
  atomic_flag_clear(&starting);
}

// Callers at once divide the cores among them.
static int team_size(void) {
  int others = callers, share = others > 1 ? cores / others : wanted;
  return share < 1 || wanted < 1 ? 1 : share < wanted ? share : wanted;
}

int pool_launch(Body body, void* data, int count) {
  int size = team_size(), helping = 0, status = 0;
  Team team = {NULL, count ? count : size};
  Worker* helpers[size];
  start_workers(size == 1 ? 0 : callers > 1 ? cores - 1 : size - 1);
  for (int at = 0, end = started; at < end && helping + 1 < size && helping + 1 < team.count; ++at) {
    Worker* worker = &workers[at];
    if (!move(worker, FREE, RESERVED)) continue;
    helpers[helping++] = worker;
    worker->body = body, worker->data = data, worker->team = team, worker->task = helping;
    worker->float_mode = float_mode();
    announce(worker, POSTED);
  }
  status |= body(0, &team, data);
  for (int task = helping + 1; task < team.count; ++task) status |= body(task, &team, data);
  for (int at = 0; at < helping; ++at) {
    if (!move(helpers[at], POSTED, FREE)) continue;
    helpers[at] = NULL;
    status |= body(at + 1, &team, data);
  }
  for (int at = 0; at < helping; ++at) {
    if (!helpers[at]) continue;
    while (helpers[at]->state != DONE) await(helpers[at], DONE);
    int failed = helpers[at]->status;
    helpers[at]->state = FREE;
    // TVM keeps the message with the thread that failed, so the caller fails in the same way.
    if (failed && !status) body(at + 1, &team, data);
    status |= failed;
  }
  return status ? -1 : 0;
}

// A call of a model starts with its count of threads, and ends with 0.
void pool_set_threads(int count) {
  callers += (count > 0) - (wanted > 0);
  wanted = count;
}

// Kernels ask TVM how many threads share a loop, which would start its own pool. So they are given
// another function of that name, in the calling convention of each TVM.

typedef int (*Lookup)(void* module, const char* name, void** function);
typedef int (*SetResult)(void* result, int64_t* value, int* type, int count);
static Lookup stock_lookup;
static void* team_size_function;

int pool_team_size_0_19(void* args, int* types, int count, void* result, void* set_result) {
  return ((SetResult)set_result)(result, &(int64_t){team_size()}, &(int){0}, 1);
}

typedef struct {
  int32_t type, padding;
  int64_t value;
} Any;

int pool_team_size_0_27(void* self, const Any* args, int32_t count, Any* result) {
  *result = (Any){1, 0, team_size()};
  return 0;
}

int pool_lookup(void* module, const char* name, void** function) {
  if (strcmp(name, "runtime.NumThreads")) return stock_lookup(module, name, function);
  *function = team_size_function;
  return 0;
}

void pool_start(int usable_cores, Lookup lookup, void* function) {
  cores = usable_cores, stock_lookup = lookup, team_size_function = function;
  pthread_atfork(NULL, NULL, after_fork);
}
