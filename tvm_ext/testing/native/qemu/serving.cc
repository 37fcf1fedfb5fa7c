// Relax's VM, and what `tvm_ext.load` does for a library: the plugin's pool, and a context's state.

#include "src/runtime/nvtx.cc"
#include "src/runtime/relax_vm/builtin.cc"
#include "src/runtime/relax_vm/bytecode.cc"
#include "src/runtime/relax_vm/executable.cc"
#include "src/runtime/relax_vm/vm.cc"

#include <dlfcn.h>
#include <tvm/runtime/c_backend_api.h>

namespace tvm_ext {
namespace {

using namespace tvm::runtime;

template <typename T>
T Symbol(void* library, const char* name) {
  void* address = dlsym(library, name);
  ICHECK(address) << "there is no symbol " << name;
  return reinterpret_cast<T>(address);
}

// As in serving/pool.py. The library must be loaded already.
void UsePool(std::string pool_path, std::string library_path, int threads) {
  void* pool = dlopen(pool_path.c_str(), RTLD_NOW);
  void* library = dlopen(library_path.c_str(), RTLD_NOW);
  ICHECK(pool && library) << dlerror();
  TVMFunctionHandle team_size;
  TVMFuncCreateFromCFunc(Symbol<TVMPackedCFunc>(pool, "pool_team_size_0_19"),
                         reinterpret_cast<void*>(TVMCFuncSetReturn), nullptr, &team_size);
  Symbol<void (*)(int, decltype(&TVMBackendGetFuncFromEnv), void*)>(pool, "pool_start")(
      threads, TVMBackendGetFuncFromEnv, team_size);
  *Symbol<void**>(library, "__TVMBackendParallelLaunch") = Symbol<void*>(pool, "pool_launch");
  *Symbol<void**>(library, "__TVMBackendGetFuncFromEnv") = Symbol<void*>(pool, "pool_lookup");
  Symbol<void (*)(int)>(pool, "pool_set_threads")(threads);
}

// A tuple cannot cross RPC, so the state stays here.
Array<ObjectRef> state;

NDArray Copy(DLTensor* tensor) { return NDArray::NewFromDLTensor(tensor, tensor->device); }

void Hold(DLTensor* zeros) { state.push_back(Copy(zeros)); }

// Takes a VM and the inputs of its step, and gives the first output.
void Step(TVMArgs args, TVMRetValue* output) {
  std::vector<NDArray> inputs;
  std::vector<TVMValue> values(args.size());
  std::vector<int> types(args.size());
  TVMArgsSetter set(values.data(), types.data());
  for (int index = 1; index < args.size(); ++index) {
    inputs.push_back(Copy(args[index]));
    set(index - 1, inputs.back());
  }
  set(inputs.size(), state);
  TVMRetValue given;
  args[0].operator Module().GetFunction("step").CallPacked(
      TVMArgs(values.data(), types.data(), values.size()), &given);
  Array<ObjectRef> results = given;
  state = Downcast<Array<ObjectRef>>(results[0]);
  *output = Downcast<NDArray>(results[1]);
}

TVM_REGISTER_GLOBAL("tvm_ext.qemu.use_pool").set_body_typed(UsePool);
TVM_REGISTER_GLOBAL("tvm_ext.qemu.hold").set_body_typed(Hold);
TVM_REGISTER_GLOBAL("tvm_ext.qemu.step").set_body(Step);

}  // namespace
}  // namespace tvm_ext
