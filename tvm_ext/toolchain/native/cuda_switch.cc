// The device behind `tvm.cuda()`: it passes each call on to the GPU or to the emulator.
//
// TVM asks for a device's API once and keeps the answer for the life of the process. Answering
// with this switch lets the real runtime load late or never, and lets the emulator come and go.
#include <tvm/runtime/registry.h>

#include <atomic>

#include "emulated_device.h"

namespace tvm_ext {
namespace {

using namespace tvm::runtime;
using tvm::Device;

class Switch final : public DeviceAPI {
 public:
  static Switch* Global() {
    static auto* instance = new Switch;  // Never freed: arrays may outlive static destructors.
    return instance;
  }

  void Emulate(EmulatedDevice* emulator, bool active) {
    emulator_ = emulator;
    emulating_ = active;
  }

  void GetAttr(Device device, DeviceAttrKind kind, TVMRetValue* value) final {
    if (kind == kExist && !emulating_ && !FindGpu(/*required=*/false)) {
      *value = 0;
    } else {
      Active()->GetAttr(device, kind, value);
    }
  }

  void* AllocDataSpace(Device device, size_t bytes, size_t alignment, DLDataType type) final {
    return Active()->AllocDataSpace(device, bytes, alignment, type);
  }
  void* AllocWorkspace(Device device, size_t bytes, DLDataType type) final {
    return Active()->AllocWorkspace(device, bytes, type);
  }

  // Memory goes back to the device that it came from, whichever is active by then.
  void FreeDataSpace(Device device, void* data) final { Owner(data)->FreeDataSpace(device, data); }
  void FreeWorkspace(Device device, void* data) final { Owner(data)->FreeWorkspace(device, data); }
  void CopyDataFromTo(DLTensor* from, DLTensor* to, TVMStreamHandle stream) final {
    const DLTensor* on_device = from->device.device_type == kDLCUDA ? from : to;
    Owner(on_device->data)->CopyDataFromTo(from, to, stream);
  }

  void StreamSync(Device device, TVMStreamHandle stream) final {
    // Every copy ends with this call, also a copy from an array that has outlived the emulator.
    if (emulating_ || gpu_) Active()->StreamSync(device, stream);
  }

  void SetDevice(Device device) final { Active()->SetDevice(device); }
  TVMStreamHandle CreateStream(Device device) final { return Active()->CreateStream(device); }
  void FreeStream(Device device, TVMStreamHandle stream) final {
    Active()->FreeStream(device, stream);
  }
  void SetStream(Device device, TVMStreamHandle stream) final {
    Active()->SetStream(device, stream);
  }
  TVMStreamHandle GetCurrentStream(Device device) final {
    return Active()->GetCurrentStream(device);
  }
  void SyncStreamFromTo(Device device, TVMStreamHandle from, TVMStreamHandle to) final {
    Active()->SyncStreamFromTo(device, from, to);
  }
  bool SupportsDevicePointerArithmeticsOnHost() final { return true; }

 private:
  DeviceAPI* Active() { return emulating_ ? emulator_.load() : FindGpu(/*required=*/true); }

  DeviceAPI* Owner(const void* data) {
    EmulatedDevice* emulator = emulator_;
    return emulator && emulator->Owns(data) ? emulator : FindGpu(/*required=*/true);
  }

  DeviceAPI* FindGpu(bool required) {
    if (gpu_) return gpu_;
    // cuda.py answers with the device, or with the reason why there is none.
    TVMRetValue answer = (*Registry::Get("tvm_ext.cuda.open_gpu"))();
    if (answer.type_code() == kTVMOpaqueHandle) {
      gpu_ = static_cast<DeviceAPI*>(answer.operator void*());
    } else if (required) {
      LOG(FATAL) << answer.operator std::string();
    }
    return gpu_;
  }

  std::atomic<DeviceAPI*> gpu_ = nullptr;
  std::atomic<EmulatedDevice*> emulator_ = nullptr;
  std::atomic<bool> emulating_ = false;
};

TVM_REGISTER_GLOBAL("tvm_ext.cuda.switch").set_body_typed([]() -> void* {
  return Switch::Global();
});

TVM_REGISTER_GLOBAL("tvm_ext.cuda.emulate").set_body_typed([](void* emulator, bool active) {
  Switch::Global()->Emulate(static_cast<EmulatedDevice*>(emulator), active);
});

}  // namespace
}  // namespace tvm_ext
