// TVM's runtime as an RPC server on two pipes, to be cross-compiled and run under qemu-user.
//
// Usage: server READ_FD WRITE_FD

// One translation unit, because parsing the runtime's headers is most of the cost of each file.
#include "src/runtime/boxed_primitive.cc"
#include "src/runtime/builtin_fp16.cc"
#include "src/runtime/c_runtime_api.cc"
#include "src/runtime/const_loader_module.cc"
#include "src/runtime/container.cc"
#include "src/runtime/cpu_device_api.cc"
#include "src/runtime/debug.cc"
#include "src/runtime/dso_library.cc"
#include "src/runtime/file_utils.cc"
#include "src/runtime/graph_executor/graph_executor.cc"
#include "src/runtime/graph_executor/graph_executor_factory.cc"
#include "src/runtime/library_module.cc"
#include "src/runtime/logging.cc"
#include "src/runtime/memory/memory_manager.cc"
#include "src/runtime/module.cc"
#include "src/runtime/ndarray.cc"
#include "src/runtime/object.cc"
#include "src/runtime/packed_func.cc"
#include "src/runtime/profiling.cc"
#include "src/runtime/registry.cc"
#include "src/runtime/rpc/rpc_channel.cc"
#include "src/runtime/rpc/rpc_device_api.cc"
#include "src/runtime/rpc/rpc_endpoint.cc"
#include "src/runtime/rpc/rpc_local_session.cc"
#include "src/runtime/rpc/rpc_module.cc"
#include "src/runtime/rpc/rpc_session.cc"
#include "src/runtime/thread_pool.cc"
#include "src/runtime/threading_backend.cc"
#include "src/runtime/vm/bytecode.cc"
#include "src/runtime/vm/executable.cc"
#include "src/runtime/vm/vm.cc"
#include "src/runtime/workspace_pool.cc"

// The server itself.
#include <fcntl.h>
#include <unistd.h>

namespace tvm_ext {
namespace {

using namespace tvm::runtime;

// Ends the process when the client goes away.
class Pipes final : public RPCChannel {
 public:
  Pipes(int input, int output) : input_(input), output_(output) {}
  size_t Send(const void* data, size_t size) final { return OrExit(write(output_, data, size)); }
  size_t Recv(void* data, size_t size) final { return OrExit(read(input_, data, size)); }

 private:
  static size_t OrExit(ssize_t transferred) {
    if (transferred <= 0) _exit(0);
    return transferred;
  }

  int input_;
  int output_;
};

// Runs a graph executor between marks in qemu's own log, so that a reader can tell which of the
// logged instructions are its. The first two marks enclose nothing and show what a mark itself
// costs.
void RunBetweenMarks(Module executor, std::string log_path) {
  PackedFunc run = executor.GetFunction("run");
  // Starting the thread pool is no part of any one run.
  TVMBackendParallelLaunch([](int, TVMParallelGroupEnv*, void*) { return 0; }, nullptr, 0);

  int log = open(log_path.c_str(), O_WRONLY);
  ICHECK_GE(log, 0) << "cannot open " << log_path;
  auto mark = [log] { ICHECK_EQ(write(log, "MARK\n", 5), 5); };
  mark();
  mark();
  run();
  mark();
  close(log);
}

// Fills an input from a file in one system call. Under a trace, sending it by RPC takes minutes.
void ReadInput(Module executor, std::string name, std::string path) {
  NDArray input = executor.GetFunction("get_input")(name);
  ssize_t size = GetDataSize(*input.operator->());
  int file = open(path.c_str(), O_RDONLY);
  ICHECK_EQ(read(file, input->data, size), size) << "cannot read " << path;
  close(file);
}

TVM_REGISTER_GLOBAL("tvm_ext.qemu.read_input").set_body_typed(ReadInput);

TVM_REGISTER_GLOBAL("tvm_ext.qemu.run_between_marks").set_body_typed(RunBetweenMarks);

TVM_REGISTER_GLOBAL("tvm_ext.qemu.pid").set_body_typed([] { return static_cast<int>(getpid()); });

// The guest sees the host's files, so nothing needs uploading.
TVM_REGISTER_GLOBAL("tvm.rpc.server.load_module").set_body_typed([](std::string path) {
  return Module::LoadFromFile(path);
});

}  // namespace
}  // namespace tvm_ext

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  auto pipes = std::make_unique<tvm_ext::Pipes>(std::atoi(argv[1]), std::atoi(argv[2]));
  tvm::runtime::RPCEndpoint::Create(std::move(pipes), "qemu", "")->ServerLoop();
}
