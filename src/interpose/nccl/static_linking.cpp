#include "interpose/nccl/static_linking.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <string>

#include "interpose/core/hook.h"
#include "interpose/core/recorder.h"
#include "interpose/nccl/api.h"

namespace whyhang::interpose::nccl {
namespace {

// The linker keeps a library's strings together. The rest of the segment may be gigabytes of device code.
bool is_among_nccl_strings(const char* text) {
  constexpr std::uintptr_t kReach = 4U << 20U;
  const AddressRange segment = segment_at(text);
  if (!segment.contains(text)) return false;
  const auto place = reinterpret_cast<std::uintptr_t>(text);
  const std::string_view nearby(text - std::min(kReach, place - segment.begin),
                                text + std::min(kReach, segment.end - place));
  return nearby.find("NCCL_DEBUG_SUBSYS") != std::string_view::npos;
}

}  // namespace

void report_if_out_of_sight(const char* symbol, const void* caller) {
  const auto object = object_at(caller);
  if (!object || !object->range.contains(symbol) || Hook::any_leads_into(kLibrary, object->range)) return;
  static std::atomic_flag said;
  if (!is_among_nccl_strings(symbol) || said.test_and_set()) return;
  const std::string path = object->path.empty() ? program_invocation_name : object->path;
  const std::string text =
      object->soname.starts_with(kLibrary)
          ? "calls into " + path + " are not seen, since they bypass preloading; load it without RTLD_DEEPBIND"
          : "NCCL is linked statically into " + path + ", so its calls are not seen; use a build that links libnccl.so";
  say(text);
  record_notice(text);
}

}  // namespace whyhang::interpose::nccl
