#include "interpose/nccl/profiler/loading.h"

#include <dlfcn.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <string>
#include <vector>

#include "interpose/loader/hook.h"
#include "interpose/nccl/api.h"
#include "interpose/os/unnoticed.h"
#include "interpose/recorder/recorder.h"
#include "trace/settings.h"

namespace whyhang::interpose::nccl::profiler {
namespace {

constexpr trace::Setting kUsersChoice{"NCCL_PROFILER_PLUGIN", ""};
// NCCL then looks in the program itself. It ignores the case, which tells this from a choice of the user's.
constexpr const char* kOurChoice = "Static_Plugin";

std::string symbol_of_version(int version) { return std::string(kPluginLookup) + std::to_string(version); }

// The linker keeps a library's strings together. The rest of the segment may be gigabytes of device code.
bool is_near(const char* text, std::string_view other) {
  constexpr std::uintptr_t kReach = 4U << 20U;
  const AddressRange segment = segment_at(text);
  if (!segment.contains(text)) return false;
  const auto place = reinterpret_cast<std::uintptr_t>(text);
  const std::string_view nearby(text - std::min(kReach, place - segment.begin),
                                text + std::min(kReach, segment.end - place));
  return nearby.find(other) != std::string_view::npos;
}

bool is_wanted(const void* nccl) {
  const std::string_view setting = trace::kNcclProfilerSetting.read();
  return setting == "auto" ? is_out_of_sight(nccl) : setting != "0";
}

// As dlopen would search for NCCL, whose own RUNPATH counts too.
bool can_load(const LoadedObject& nccl, const std::string& library) {
  bool is_found = false;
  if (void* searcher = dlopen(nccl.path.empty() ? nullptr : nccl.path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    Dl_serinfo sizes{};
    dlinfo(searcher, RTLD_DI_SERINFOSIZE, &sizes);
    std::vector<Dl_serinfo> folders((sizes.dls_size / sizeof sizes) + 1, sizes);
    if (dlinfo(searcher, RTLD_DI_SERINFO, folders.data()) == 0) {
      is_found = std::ranges::any_of(std::span(&folders[0].dls_serpath[0], sizes.dls_cnt), [&](const auto& folder) {
        return access((folder.dls_name + ("/" + library)).c_str(), R_OK) == 0;
      });
    }
    dlclose(searcher);
  }
  is_found = is_found || dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr;
  dlerror();
  return is_found;
}

// setenv would free the list under another thread's getenv.
void choose_our_plugin() {
  static const auto* const assignment = new std::string(kUsersChoice.variable + ("=" + std::string(kOurChoice)));
  auto* variables = new std::vector<char*>{const_cast<char*>(assignment->c_str())};
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable)
    variables->push_back(*variable);
  variables->push_back(nullptr);
  trace::store(environ, variables->data());
}

// Returns why NCCL will not ask for our plugin, or nothing.
std::string arrange_loading(const LoadedObject& nccl) {
  const std::string choice(kUsersChoice.read());
  if (choice.empty() && !can_load(nccl, "libnccl-profiler.so")) choose_our_plugin();
  if (choice.empty() || strcasecmp(choice.c_str(), kOurChoice) == 0) return {};
  if (strcasecmp(choice.c_str(), "none") != 0 &&
      (can_load(nccl, choice) || can_load(nccl, "libnccl-profiler-" + choice + ".so")))
    return {};
  return std::string(kUsersChoice.variable) + " names no plugin that can be loaded; unset it";
}

void tell_why_not(const void* nccl, const std::string& reason) {
  static std::atomic_flag said;
  const auto object = object_at(nccl);
  if (!object || said.test_and_set()) return;
  const std::string path = object->path.empty() ? program_invocation_name : object->path;
  const std::string loss = !is_out_of_sight(nccl) ? "the hosts of a stalled transfer cannot be named"
                           : object->soname.starts_with(kLibrary)
                               ? "calls into " + path + " bypass preloading, and are not seen"
                               : "NCCL is linked statically into " + path + ", and its calls are not seen";
  say(loss + ": " + reason);
  record_notice(loss + ": " + reason);
}

// With no plugin named or found, NCCL takes the one in its network plugin's library.
void* find_in_network_plugin(const char* symbol) {
  constexpr int kNewestNetworkVersion = 20;
  void* found = find_real_symbol(symbol, "libnccl-net");
  const auto object = found == nullptr ? std::nullopt : object_at(found);
  for (int version = 1; object && version <= kNewestNetworkVersion; ++version) {
    const std::string network_symbol = "ncclNetPlugin_v" + std::to_string(version);
    if (object->range.contains(find_real_symbol(network_symbol.c_str(), object->path))) {
      dlopen(object->path.c_str(), RTLD_LAZY | RTLD_NOLOAD);  // NCCL would hold it for as long as it uses it
      return found;
    }
  }
  return nullptr;
}

}  // namespace

bool is_out_of_sight(const void* address) {
  const auto object = object_at(address);
  return object && !Hook::any_leads_into("ncclCommInit", object->range) &&
         !Hook::any_leads_into("ncclCommGrow", object->range);
}

void prepare_loading(const char* symbol, const void* caller) {
  const Unnoticed unnoticed;
  const auto nccl = object_at(caller);
  if (!nccl || !nccl->range.contains(symbol)) return;
  const bool is_hidden = is_out_of_sight(symbol);
  if ((!is_hidden && !is_wanted(symbol)) || !is_near(symbol, "NCCL_DEBUG_SUBSYS")) return;
  if (!is_wanted(symbol)) {
    tell_why_not(symbol, std::string(trace::kNcclProfilerSetting.variable) + " is 0");
  } else if (!is_near(symbol, symbol_of_version(is_hidden ? kOldestVersionWithCalls : kOldestVersion))) {
    tell_why_not(symbol, is_hidden ? "link libnccl.so, or NCCL 2.28 or later" : "that needs NCCL 2.27 or later");
  } else if (const std::string problem = arrange_loading(*nccl); !problem.empty()) {
    tell_why_not(symbol, problem);
  }
}

// NCCL asks for each version in turn, from its newest down. Ours must be the one at which the user's would answer.
std::optional<void*> look_up_plugin(void* library, const char* symbol, Dlsym* real) {
  if (library == RTLD_DEFAULT || library == RTLD_NEXT || !is_near(symbol, "NCCL_DEBUG_SUBSYS")) return std::nullopt;
  const Unnoticed unnoticed;
  const bool is_our_choice = kUsersChoice.read() == kOurChoice;
  const bool wanted = is_wanted(symbol);
  if (!wanted && !is_our_choice) return std::nullopt;
  const auto find_users = [&](int version) {
    const std::string name = symbol_of_version(version);
    return static_cast<Plugin*>(is_our_choice ? find_in_network_plugin(name.c_str()) : real(library, name.c_str()));
  };
  const int version = static_cast<int>(std::strtol(symbol + kPluginLookup.size(), nullptr, 10));
  Plugin* users = find_users(version);
  if (!wanted) return users;
  for (int older = 1; users == nullptr && older < version; ++older) {
    if (find_users(older) != nullptr) return nullptr;
  }
  const int oldest = is_out_of_sight(symbol) ? kOldestVersionWithCalls : kOldestVersion;
  if (version >= oldest && version <= kNewestVersion) return plugin_in_front_of(users, version);
  if (users != nullptr) {
    tell_why_not(symbol, "the job's own profiler plugin is of version " + std::to_string(version) + "; use one of " +
                             std::to_string(oldest) + " to " + std::to_string(kNewestVersion));
  }
  return users;
}

}  // namespace whyhang::interpose::nccl::profiler
