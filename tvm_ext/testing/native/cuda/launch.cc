// Runs kernels: blocks one after another, and each thread of a block as a fiber.
//
// A thread runs until it has to wait for others. The order is fixed, so results and errors repeat.

// The fortified longjmp refuses to move between stacks.
#undef _FORTIFY_SOURCE

#include "launch.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "interface.h"
#include "memory.h"
#include "traffic.h"

namespace emu {
namespace {

// CUDA allows a thread 512 KiB of local memory.
constexpr size_t kStackBytes = 1 << 20;

// An address in shared memory is a number for its array times this, and an offset.
constexpr unsigned kSharedSpan = 1 << 20;

enum class State { kReady, kAtExchange, kAtActiveMask, kAtBarrier, kDone };

struct Copy {
  char* to;
  char data[16];
  int bytes, group;
};

// A vector is copied member by member, but counts as one access.
struct Vector {
  const char* first;
  size_t bytes, uncounted;
};

struct Thread {
  jmp_buf start;   // The top of its fiber, to run a kernel from the beginning.
  jmp_buf resume;  // Where it waits.
  bool started;
  char* stack;
  int id;
  Dim3 index;
  State state;
  const void* site;     // The call in the kernel at which it waits.
  uint32_t warp_phase;  // The last meeting of lanes that it took part in.

  // What it brings to a meeting of lanes, and what it takes away.
  unsigned mask;
  int source;
  unsigned long long sent, received;
  unsigned ballot;
  int gathers;

  std::vector<Copy> copies;  // Those on their way.
  int groups;
  Vector vectors[2];  // The last two that it has touched.
};

struct SharedArray {
  Buffer* buffer = nullptr;
  uint64_t block = 0;  // The last block to use it.
};

// The launch in progress; there is one at a time.
struct {
  Kernel kernel;
  void** arguments;
  Stream stream;
  Dim3 grid_size, block_size, block_index;
  int thread_count;
  uint64_t block = 0;        // Counts the blocks of all launches.
  uint64_t block_phase = 0;  // Advances with every block and every barrier.
  uint32_t warp_phase = 0;   // Advances with every meeting of lanes.
  size_t static_shared_bytes, dynamic_shared_bytes;
  std::map<int, SharedArray> shared;
  std::vector<Buffer*> addressed;  // The shared arrays that PTX has an address for.
  char error[512];
  Traffic* traffic;
  TrafficCounter counter;
  // For each warp two, so that a lane that runs ahead overwrites nothing.
  Words boards[kMaxThreadsPerBlock / kWarpSize][2][kWarpSize];
} run;

Memory* memory;
Thread threads[kMaxThreadsPerBlock];
Thread* current;
jmp_buf scheduler;  // Where a waiting thread gives control back.
jmp_buf failure;    // Where a broken rule ends the launch.

// Jumps, because no exception can unwind from a fiber to its scheduler.
[[noreturn]] __attribute__((format(printf, 1, 2))) void Fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(run.error, sizeof run.error, format, values);
  va_end(values);
  _longjmp(failure, 1);
}

// ---- Fibers. swapcontext makes a system call, so it serves only to enter each stack once. ----

void FiberMain() {
  if (_setjmp(current->start)) {
    run.kernel(run.arguments);
    current->state = State::kDone;
  }
  _longjmp(scheduler, 1);
}

void CreateFiber(Thread& thread) {
  thread.stack = Memory::Map(nullptr, kStackBytes, PROT_READ | PROT_WRITE);
  thread.id = &thread - threads;
  ucontext_t context;
  getcontext(&context);
  // Staggered, or the tops of all stacks would compete for the same cache sets.
  context.uc_stack = {thread.stack, 0, kStackBytes - thread.id % 64 * 320};
  makecontext(&context, FiberMain, 0);
  current = &thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void Resume(Thread& thread) {
  current = &thread;
  if (_setjmp(scheduler)) return;
  _longjmp(std::exchange(thread.started, true) ? thread.resume : thread.start, 1);
}

void Wait(State state, const void* site) {
  current->state = state;
  current->site = site;
  if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

// ---- Scheduling ----

class Warp {
 public:
  Warp(Thread* lanes, int size) : lanes_(lanes), size_(size) {}

  // Runs until every lane is done or waits for the whole block.
  void Run() {
    do {
      for (int lane = 0; lane < size_; ++lane) {
        if (lanes_[lane].state == State::kReady) Resume(lanes_[lane]);
      }
    } while (FinishExchange() || Converge());
    if (unsigned stuck = In(State::kAtExchange)) {
      current = &lanes_[__builtin_ctz(stuck)];
      Fail("deadlock: mask %#x names a lane that never reaches this warp operation", current->mask);
    }
  }

 private:
  template <class Predicate>
  unsigned Where(Predicate predicate) const {
    unsigned mask = 0;
    for (int lane = 0; lane < size_; ++lane) mask |= unsigned{predicate(lanes_[lane])} << lane;
    return mask;
  }

  unsigned In(State state) const {
    return Where([&](const Thread& t) { return t.state == state; });
  }

  // Completes one exchange that all of its living lanes have reached.
  bool FinishExchange() {
    for (unsigned waiting = In(State::kAtExchange); waiting;) {
      unsigned mask = lanes_[__builtin_ctz(waiting)].mask;
      unsigned group = waiting & Where([&](const Thread& t) { return t.mask == mask; });
      if (group == (mask & Where([](const Thread& t) { return t.state != State::kDone; }))) {
        Release(group);
        return true;
      }
      waiting &= ~group;
    }
    return false;
  }

  // Releases the lanes at the earliest __activemask(): they may yet catch up with the others.
  bool Converge() {
    const void* earliest = nullptr;
    for (int lane = 0; lane < size_; ++lane) {
      const Thread& t = lanes_[lane];
      if (t.state == State::kAtActiveMask && (!earliest || t.site < earliest)) earliest = t.site;
    }
    if (!earliest) return false;
    Release(In(State::kAtActiveMask) & Where([&](const Thread& t) { return t.site == earliest; }));
    return true;
  }

  void Release(unsigned group) {
    unsigned ballot = group & Where([](const Thread& t) { return t.sent != 0; });
    ++run.warp_phase;
    for (unsigned rest = group; rest; rest &= rest - 1) {
      Thread& t = lanes_[__builtin_ctz(rest)];
      // What a GPU reads from an absent lane is undefined.
      t.received = group >> t.source & 1 ? lanes_[t.source].sent : ~0ull;
      t.ballot = ballot;
      t.warp_phase = run.warp_phase;
      t.state = State::kReady;
    }
  }

  Thread* lanes_;
  int size_;
};

// Lets the threads at a barrier go on, and tells whether there were any.
bool ReleaseBarrier() {
  const void* site = nullptr;
  for (int id = 0; id < run.thread_count; ++id) {
    if (threads[id].state != State::kAtBarrier) continue;
    current = &threads[id];
    if (site && current->site != site) Fail("threads wait at different __syncthreads() calls");
    site = current->site;
    current->state = State::kReady;
  }
  return site != nullptr;
}

void RunBlock() {
  ++run.block;
  run.warp_phase = 0;
  for (int id = 0; id < run.thread_count; ++id) {
    threads[id].started = false;
    threads[id].state = State::kReady;
    threads[id].warp_phase = 0;
    threads[id].gathers = 0;
    threads[id].copies.clear();
  }
  do {
    ++run.block_phase;
    for (int first = 0; first < run.thread_count; first += kWarpSize) {
      Warp(threads + first, std::min(kWarpSize, run.thread_count - first)).Run();
    }
  } while (ReleaseBarrier());
  if (run.traffic) run.counter.AddTo(*run.traffic);
}

bool RunGrid() {
  if (_setjmp(failure)) return false;
  Dim3& at = run.block_index;
  for (at.z = 0; at.z < run.grid_size.z; ++at.z) {
    for (at.y = 0; at.y < run.grid_size.y; ++at.y) {
      for (at.x = 0; at.x < run.grid_size.x; ++at.x) RunBlock();
    }
  }
  return true;
}

// ---- Shared memory ----

void* SharedData(int id, size_t bytes, bool is_static) {
  SharedArray& array = run.shared[id];
  if (!array.buffer) {
    if (is_static) run.static_shared_bytes += bytes;
    if (run.static_shared_bytes > kMaxStaticShared) {
      Fail("%zu bytes of static shared memory exceed 48 KiB", run.static_shared_bytes);
    }
    array.buffer = memory->Allocate(bytes);
    array.buffer->history.resize(bytes);
  }
  if (std::exchange(array.block, run.block) != run.block) {
    std::memset(array.buffer->data, kPoison, bytes);
  }
  return array.buffer->data;
}

// Whether nothing orders an earlier touch before what the current thread does now.
bool Concurrent(const Touch& earlier) {
  if (earlier.block_phase != run.block_phase || earlier.thread == current->id) return false;
  bool same_warp = earlier.thread / kWarpSize == current->id / kWarpSize;
  return !same_warp || earlier.warp_phase >= current->warp_phase;
}

// Two stores may race: TVM's cooperative loads let several threads write the same value.
void CheckForRace(Buffer& buffer, size_t offset, size_t bytes, Access access) {
  Touch now = {run.block_phase, run.warp_phase, current->id};
  bool is_load = access == Access::kLoad;
  for (size_t byte = offset; byte < offset + bytes; ++byte) {
    History& history = buffer.history[byte];
    const Touch& rival = is_load ? history.store : history.load;
    if (Concurrent(rival)) {
      Fail("missing barrier: byte %zu of a shared array is %s here and was %s by thread %d", byte,
           is_load ? "read" : "written", is_load ? "written" : "read", rival.thread);
    }
    // A touch by another thread is kept in preference, or a thread's own would hide it.
    Touch& record = is_load ? history.load : history.store;
    if (!Concurrent(record)) record = now;
  }
}

// Where in the kernel the current thread is, with all calls that have led there.
uint64_t Site() {
  uint64_t site = 0;
  auto is_own = [](void* at) { return uintptr_t(at) - uintptr_t(current->stack) < kStackBytes; };
  for (auto** frame = static_cast<void**>(__builtin_frame_address(0)); is_own(frame);
       frame = static_cast<void**>(*frame)) {
    site = site * 0x9e3779b97f4a7c15 + uintptr_t(frame[1]);
    if (*frame <= frame) break;
  }
  return site;
}

void Count(const Buffer& buffer, const char* first, size_t bytes) {
  for (Vector& vector : current->vectors) {
    if (vector.uncounted >= bytes && size_t(first - vector.first) < vector.bytes) {
      vector.uncounted -= bytes;
      return;
    }
  }
  run.counter.Note(current->id, Site(), uintptr_t(first), bytes, !buffer.history.empty());
}

std::string Format(size_t x, size_t y, size_t z) {
  return "(" + std::to_string(x) + ", " + std::to_string(y) + ", " + std::to_string(z) + ")";
}

void CheckConfiguration(const size_t extents[6], size_t shared_bytes) {
  constexpr size_t kLimits[6] = {0x7fffffff, 65535, 65535, 1024, 1024, 64};
  if (std::equal(extents, extents + 6, kLimits, std::less_equal()) &&
      extents[3] * extents[4] * extents[5] <= kMaxThreadsPerBlock && shared_bytes <= kMaxShared) {
    return;
  }
  throw std::runtime_error("invalid launch configuration: grid " +
                           Format(extents[0], extents[1], extents[2]) + ", block " +
                           Format(extents[3], extents[4], extents[5]) + ", " +
                           std::to_string(shared_bytes) + " bytes of dynamic shared memory");
}

}  // namespace

void Launch(Kernel kernel, void** arguments, const size_t extents[6], size_t dynamic_shared_bytes,
            Stream stream, Traffic* traffic) {
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  CheckConfiguration(extents, dynamic_shared_bytes);

  memory = &Memory::Global();
  run.kernel = kernel;
  run.arguments = arguments;
  run.stream = stream;
  run.traffic = traffic;
  run.counter = {};
  run.grid_size = {unsigned(extents[0]), unsigned(extents[1]), unsigned(extents[2])};
  run.block_size = {unsigned(extents[3]), unsigned(extents[4]), unsigned(extents[5])};
  run.static_shared_bytes = 0;
  run.dynamic_shared_bytes = dynamic_shared_bytes;
  auto [width, height, depth] = run.block_size;
  run.thread_count = width * height * depth;
  for (unsigned id = 0; id < width * height * depth; ++id) {
    if (!threads[id].stack) CreateFiber(threads[id]);
    threads[id].index = {id % width, id / width % height, id / width / height};
  }

  // A GPU computes garbage where this CPU traps. Neither should take the process down.
  struct sigaction trap = {}, previous;
  trap.sa_handler = [](int) { Fail("integer division by zero"); };
  trap.sa_flags = SA_NODEFER;
  sigaction(SIGFPE, &trap, &previous);
  bool finished = RunGrid();
  sigaction(SIGFPE, &previous, nullptr);

  for (auto& [id, array] : run.shared) {
    if (array.buffer) memory->Free(array.buffer);
  }
  run.shared.clear();
  run.addressed.clear();
  if (!finished) {
    Dim3 block = run.block_index, thread = current->index;
    throw std::runtime_error(run.error + (", in block " + Format(block.x, block.y, block.z)) +
                             ", thread " + Format(thread.x, thread.y, thread.z));
  }
}

Dim3 ThreadIndex() { return current->index; }
Dim3 BlockIndex() { return run.block_index; }
Dim3 BlockSize() { return run.block_size; }
Dim3 GridSize() { return run.grid_size; }
int Lane() { return current->id % kWarpSize; }

void SyncBlock() { Wait(State::kAtBarrier, __builtin_return_address(0)); }

unsigned ActiveMask() {
  current->sent = 1;
  Wait(State::kAtActiveMask, __builtin_return_address(0));
  return current->ballot;
}

unsigned long long Exchange(unsigned mask, unsigned long long value, int source) {
  if (!(mask >> Lane() & 1)) Fail("mask %#x of a warp operation leaves out its own lane", mask);
  current->mask = mask;
  current->sent = value;
  current->source = source;
  Wait(State::kAtExchange, nullptr);
  return current->received;
}

unsigned Ballot(unsigned mask, bool vote) {
  Exchange(mask, vote, Lane());
  return current->ballot;
}

void* StaticShared(int id, Size bytes) { return SharedData(id, bytes, /*is_static=*/true); }
void* DynamicShared() { return SharedData(-1, run.dynamic_shared_bytes, /*is_static=*/false); }

const Words* Gather(const unsigned* words, int count) {
  Words* board = run.boards[current->id / kWarpSize][current->gathers++ % 2];
  std::copy_n(words, count, board[Lane()]);
  if (Ballot(~0u, true) != ~0u) Fail("a tensor core's instruction needs its whole warp");
  return board;
}

unsigned SharedAddress(const void* data) {
  Buffer* buffer = memory->Find(data);
  if (!buffer || buffer->history.empty()) Fail("%p is not in shared memory", data);
  auto& known = run.addressed;
  size_t number = std::find(known.begin(), known.end(), buffer) - known.begin();
  if (number == known.size()) known.push_back(buffer);
  return number * kSharedSpan + (static_cast<const char*>(data) - buffer->data);
}

void* SharedPointer(unsigned address) {
  if (address / kSharedSpan >= run.addressed.size()) Fail("%#x is no shared address", address);
  return run.addressed[address / kSharedSpan]->data + address % kSharedSpan;
}

void StartCopy(unsigned to, const void* from, int bytes, int read) {
  Copy copy = {static_cast<char*>(SharedPointer(to)), {}, bytes, current->groups};
  if (read) CheckAccess(from, bytes, Access::kLoad);
  CheckAccess(copy.to, bytes, Access::kStore);
  std::memcpy(copy.data, from, read);
  std::memset(copy.to, kPoison, bytes);
  current->copies.push_back(copy);
}

void CommitCopies() { ++current->groups; }

void AwaitCopies(int pending) {
  auto& copies = current->copies;
  auto next = copies.begin();
  for (; next != copies.end() && next->group < current->groups - pending; ++next) {
    Buffer& buffer = *memory->Find(next->to);
    CheckForRace(buffer, next->to - buffer.data, next->bytes, Access::kStore);
    std::memcpy(next->to, next->data, next->bytes);
  }
  copies.erase(copies.begin(), next);
}

void CheckAccess(const volatile void* data, Size bytes, Access access) {
  auto* first = static_cast<const char*>(const_cast<const void*>(data));
  if (uintptr_t(first) - uintptr_t(current->stack) < kStackBytes) return;

  const char* verb = access == Access::kLoad ? "load" : "store";
  Buffer* buffer = memory->Find(first);
  if (!buffer || !buffer->data) {
    Dl_info library;  // The kernel's own constants.
    if (access == Access::kLoad && dladdr(first, &library)) return;
    Fail("out-of-bounds %s at %p, which is in no device buffer", verb, first);
  }
  ptrdiff_t offset = first - buffer->data;
  if (!buffer->Contains(first, bytes)) {
    Fail("out-of-bounds %s of %zu bytes at offset %td of a %s buffer of %zu bytes", verb, bytes,
         offset, buffer->history.empty() ? "global" : "shared", buffer->size);
  }
  if (offset & (bytes - 1)) Fail("misaligned %s of %zu bytes at offset %td", verb, bytes, offset);
  if (buffer->RacesWith(run.stream)) Fail("a %s races with a kernel on another stream", verb);
  if (access != Access::kLoad) buffer->unfinished = run.stream;
  if (run.traffic) Count(*buffer, first, bytes);
  if (!buffer->history.empty() && access != Access::kAtomic) {
    CheckForRace(*buffer, offset, bytes, access);
  }
}

void CheckAlignment(const volatile void* data, Size alignment) {
  // Local arrays are exempt: on a GPU they are registers.
  const Buffer* buffer = memory->Find(data);
  if (!buffer) return;
  if (uintptr_t(data) % alignment) {
    Fail("misaligned vector access: the address is no multiple of %zu", alignment);
  }
  if (!run.traffic) return;
  auto* first = static_cast<const char*>(const_cast<const void*>(data));
  run.counter.Note(current->id, Site(), uintptr_t(first), alignment, !buffer->history.empty());
  current->vectors[1] = std::exchange(current->vectors[0], {first, alignment, alignment});
}

void CheckLocalIndex(long long index, Size size) {
  if (Size(index) >= size) Fail("out-of-bounds index %lld into a local array of %zu", index, size);
}

}  // namespace emu

// Kernels are compiled with -fsanitize=thread but not linked to its library. That flag makes the
// compiler call these functions before every load and store, which is all that is wanted of it.
#define DEFINE_HOOKS(bytes)                                                                  \
  void __tsan_read##bytes(void* data) { emu::CheckAccess(data, bytes, emu::Access::kLoad); } \
  void __tsan_write##bytes(void* data) { emu::CheckAccess(data, bytes, emu::Access::kStore); }

extern "C" {
DEFINE_HOOKS(1)
DEFINE_HOOKS(2)
DEFINE_HOOKS(4)
DEFINE_HOOKS(8)
DEFINE_HOOKS(16)
void __tsan_read_range(void* data, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) __tsan_read1(static_cast<char*>(data) + i);
}
void __tsan_write_range(void* data, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) __tsan_write1(static_cast<char*>(data) + i);
}
void __tsan_init() {}
}
