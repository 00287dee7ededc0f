// A package is the project if nothing of the user's has led into it, other than a script that does no more than that.
#include "interpose/python/own_packages.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <string>
#include <vector>

#include "interpose/os/fork_local.h"
#include "interpose/recorder/table_space.h"

namespace whyhang::interpose {
namespace {

using trace::FrameKind;

constexpr std::string_view kTopLevel = "<module>";

struct OwnPackages {
  std::array<std::uint64_t, 8> keys;
  std::uint32_t count;
  bool is_main_program;  // as with python -m or a console script, and not a guess
  bool is_ruled_out;
};
ForkLocal<OwnPackages> own;

std::uint64_t key_of_package(std::string_view file) { return trace::Hash().add(trace::package_of(file)).value(); }

bool is_own(std::string_view file) {
  const std::uint64_t key = key_of_package(file);
  return std::ranges::any_of(own->keys, [&](const std::uint64_t& known) { return trace::load(known) == key; });
}

bool is_console_script(std::string_view file) {
  return file.substr(0, file.rfind('/')).ends_with("/bin") && !file.ends_with(".py");
}

bool is_in_users_function(const PythonLine& place) {
  return trace::kind_of_file(place.file()) == FrameKind::user && place.function() != kTopLevel;
}

bool is_last_statement(const PythonLine& place) {
  constexpr int kBytesLookedAhead = 128;
  const std::uint32_t line = place.line();
  for (PythonLine later = place; later.offset < place.offset + kBytesLookedAhead; later.offset += 2) {
    if (later.line() > line) return false;
  }
  return true;
}

}  // namespace

FrameKind kind_in_this_job(std::string_view file) {
  const FrameKind kind = trace::kind_of_file(file);
  return kind == FrameKind::package && is_own(file) ? FrameKind::user : kind;
}

void find_own_packages() {
  if (trace::load(own->is_ruled_out)) return;
  std::vector<PythonLine> stack;
  for (PythonFrame frame = innermost_frame_of(python_thread()); frame; frame = frame.caller())
    stack.push_back(frame.place());

  std::vector<std::string> found;
  bool is_main_program = false;
  bool has_passed_a_library = false;
  for (const PythonLine& place : std::views::reverse(stack)) {
    const std::string file = place.file();
    const FrameKind kind = trace::kind_of_file(file);
    if (file.starts_with("<frozen importlib") && !found.empty()) break;  // the rest is what the project imports
    if (kind == FrameKind::user && !is_console_script(file) &&
        (place.function() != kTopLevel || !is_last_statement(place)))
      return;
    const bool starts_main = is_console_script(file) || place.function() == "_run_module_as_main";
    is_main_program = is_main_program || (starts_main && &place == &stack.back());
    if (trace::package_of(file).empty()) continue;
    if (kind == FrameKind::package && !trace::is_known_library(file)) {
      found.push_back(file);
    } else if (found.empty()) {
      has_passed_a_library = true;
    }
  }
  for (const std::string& file : found) {
    if (is_own(file)) continue;
    if (is_main_program && !has_passed_a_library) trace::store(own->is_main_program, true);
    trace::store(own->keys[trace::fetch_add(own->count, 1) % own->keys.size()], key_of_package(file));
    EntryCacheBase::empty_all();
  }
}

void reconsider_own_packages(const PythonLine& place) {
  if (trace::load(own->is_main_program) || trace::load(own->is_ruled_out)) return;
  bool has_users_function = is_in_users_function(place);
  // A walk for a call site may end before it comes to the user's frame.
  const char* thread = is_own(place.file()) ? python_thread() : nullptr;
  for (PythonFrame frame = innermost_frame_of(thread); frame && !has_users_function; frame = frame.caller())
    has_users_function = is_in_users_function(frame.place());
  if (!has_users_function) return;
  trace::store(own->is_ruled_out, true);
  for (std::uint64_t& key : own->keys) trace::store(key, 0);
  if (trace::load(own->count) != 0) EntryCacheBase::empty_all();
}

}  // namespace whyhang::interpose
