// The emulator as TVM sees it: a device, and a kind of module that runs on it.
#include <dlfcn.h>
#include <tvm/runtime/registry.h>

#include "emulated_device.h"
#include "kernel_table.h"
#include "launch.h"
#include "memory.h"
#include "src/runtime/pack_args.h"
#include "src/runtime/thread_storage_scope.h"

namespace tvm_ext {
namespace {

using namespace tvm::runtime;
using emu::Memory;
using tvm::Device;

thread_local TVMStreamHandle current_stream = nullptr;

// As TVM's streams on a GPU, none waits for another, nor for the default one.
// Workspaces are not pooled, as they are on a GPU, so that each has its exact bounds.
class Gpu final : public EmulatedDevice {
 public:
  bool Owns(const void* data) const final { return Memory::Global().Find(data) != nullptr; }

  void GetAttr(Device device, DeviceAttrKind kind, TVMRetValue* value) final {
    if (kind == kExist) *value = static_cast<int>(device.device_id == 0);
    if (kind == kDeviceName) *value = std::string("emulated GPU");
    if (kind == kComputeVersion) *value = std::string("9.0");
    if (kind == kWarpSize) *value = emu::kWarpSize;
    if (kind == kMaxThreadsPerBlock) *value = static_cast<int>(emu::kMaxThreadsPerBlock);
    if (kind == kMaxSharedMemoryPerBlock) *value = static_cast<int>(emu::kMaxStaticShared);
    if (kind == kMaxThreadDimensions) *value = std::string("[1024, 1024, 64]");
  }

  void* AllocDataSpace(Device, size_t bytes, size_t, DLDataType) final {
    return Memory::Global().Allocate(bytes)->data;
  }
  void FreeDataSpace(Device, void* data) final {
    Memory::Global().Free(Memory::Global().Find(data));
  }
  void SetDevice(Device) final {}

  TVMStreamHandle CreateStream(Device) final { return new char; }
  void FreeStream(Device device, TVMStreamHandle stream) final {
    StreamSync(device, stream);
    delete static_cast<char*>(stream);
  }
  void SetStream(Device, TVMStreamHandle stream) final { current_stream = stream; }
  TVMStreamHandle GetCurrentStream(Device) final { return current_stream; }
  void StreamSync(Device device, TVMStreamHandle stream) final {
    ICHECK_EQ(device.device_id, 0) << "there is one emulated GPU";
    Memory::Global().Finish(stream);
  }
  void SyncStreamFromTo(Device device, TVMStreamHandle from, TVMStreamHandle) final {
    StreamSync(device, from);
  }

 protected:
  void CopyDataFromTo(const void* from, size_t from_offset, void* to, size_t to_offset,
                      size_t bytes, Device from_device, Device to_device, DLDataType,
                      TVMStreamHandle stream) final {
    const char* source = static_cast<const char*>(from) + from_offset;
    char* destination = static_cast<char*>(to) + to_offset;
    CheckCopy(source, bytes, from_device, stream);
    CheckCopy(destination, bytes, to_device, stream);
    std::memmove(destination, source, bytes);
  }

 private:
  static void CheckCopy(const char* data, size_t bytes, Device device, TVMStreamHandle stream) {
    if (device.device_type != kDLCUDA || bytes == 0) return;
    const emu::Buffer* buffer = Memory::Global().Find(data);
    if (!buffer || !buffer->Contains(data, bytes)) {
      LOG(FATAL) << "out-of-bounds copy of " << bytes << " bytes on the emulated GPU";
    }
    if (buffer->RacesWith(stream)) LOG(FATAL) << "a copy races with a kernel on another stream";
  }
};

// It is saved as source, so an exported library runs wherever the emulator does.
class EmulatedModule final : public ModuleNode {
 public:
  EmulatedModule(std::string kernels, std::string source)
      : kernels_(kernels), source_(source), table_(ParseKernelTable(kernels)) {
    std::string path = (*Registry::Get("tvm_ext.emulator.compile"))(kernels, source);
    library_ = dlopen(path.c_str(), RTLD_NOW);
    ICHECK(library_) << dlerror();
  }
  ~EmulatedModule() { dlclose(library_); }

  const char* type_key() const final { return "emulated_cuda"; }
  int GetPropertyMask() const final { return kBinarySerializable | kRunnable; }
  String GetSource(const String&) final { return source_; }

  void SaveToBinary(dmlc::Stream* stream) final {
    stream->Write(kernels_);
    stream->Write(source_);
  }

  static Module LoadFromBinary(void* handle) {
    auto* stream = static_cast<dmlc::Stream*>(handle);
    std::string kernels, source;
    ICHECK(stream->Read(&kernels) && stream->Read(&source));
    return Module(make_object<EmulatedModule>(kernels, source));
  }

  PackedFunc GetFunction(const String& name, const ObjectPtr<Object>& self) final {
    auto found = table_.find(name);
    if (found == table_.end()) return nullptr;
    const FunctionInfo& info = found->second;
    auto kernel = reinterpret_cast<emu::Kernel>(dlsym(library_, ("emulate_" + info.name).c_str()));
    ICHECK(kernel) << dlerror();
    LaunchParamConfig config;
    config.Init(info.arg_types.size(), info.launch_param_tags);
    // `self` keeps the library loaded.
    auto launch = [self, name, kernel, config](TVMArgs args, TVMRetValue*, void** arguments) {
      ThreadWorkLoad work = config.Extract(args);
      const PackedFunc* report = Registry::Get("tvm_ext.emulator.traffic");
      emu::Traffic traffic;
      try {
        emu::Launch(kernel, arguments, work.work_size, work.dyn_shmem_size, current_stream,
                    report ? &traffic : nullptr);
      } catch (const std::runtime_error& error) {
        LOG(FATAL) << "emulated kernel " << name << ": " << error.what();
      }
      auto [requests, conflicts, sectors, wasted] = traffic;
      if (report) (*report)(name, requests, conflicts, sectors, wasted);
    };
    return PackFuncVoidAddr(launch, info.arg_types);
  }

 private:
  std::string kernels_;
  std::string source_;
  KernelTable table_;
  void* library_;
};

TVM_REGISTER_GLOBAL("tvm_ext.emulator.device").set_body_typed([]() -> void* {
  static EmulatedDevice* gpu = new Gpu;
  return gpu;
});

TVM_REGISTER_GLOBAL("tvm_ext.emulator.stream").set_body_typed([] { return current_stream; });

TVM_REGISTER_GLOBAL("tvm_ext.emulator.live_buffers").set_body_typed([] {
  return Memory::Global().Live();
});

TVM_REGISTER_GLOBAL("tvm_ext.emulator.create_module")
    .set_body_typed([](std::string kernels, std::string source) {
      return Module(make_object<EmulatedModule>(kernels, source));
    });

TVM_REGISTER_GLOBAL("runtime.module.loadbinary_emulated_cuda")
    .set_body_typed(EmulatedModule::LoadFromBinary);

}  // namespace
}  // namespace tvm_ext
