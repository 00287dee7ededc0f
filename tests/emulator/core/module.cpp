#include "core/module.h"

namespace emulator {
namespace {

std::atomic<uint32_t> last_id = 0;

}  // namespace

Module::Module(const void* wrapper) : wrapper_(wrapper), id_(++last_id) {}

Module::Module(DeviceCode code) : Module(nullptr) {
  std::call_once(unpacked_, [&] { code_ = std::move(code); });
}

const DeviceCode& Module::code() {
  std::call_once(unpacked_, [this] { code_ = unpack_fat_binary(wrapper_); });
  return code_;
}

std::optional<std::vector<Parameter>> Function::parameters() const {
  if (!module) return std::nullopt;
  const DeviceCode& code = module->code();
  return code.cubin.empty() ? parameters_in_ptx(code.ptx, name) : parameters_in_cubin(code.cubin, name);
}

}  // namespace emulator
