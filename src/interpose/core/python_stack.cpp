#include "interpose/core/python_stack.h"

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>

#include "interpose/core/fixed_map.h"
#include "interpose/core/fork_local.h"
#include "interpose/core/recorder.h"
#include "trace/entries.h"
#include "trace/settings.h"

namespace whyhang::interpose {
namespace {

constexpr std::size_t kUserFramesKept = 3;
constexpr int kDeepestFrame = 200;

enum class Origin : std::uint8_t { framework, package, user };

struct CodeFacts {
  trace::Ref distributed_function;
  Origin origin;
  bool is_join_hook;
};

struct State {
  FixedMap<CodeFacts, 8192> codes;
  FixedMap<trace::Ref, 16384> sites;
};
ForkLocal<State> state;

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

bool is_declared_framework(std::string_view file) {
  for (std::string_view rest = trace::kFrameworkPathsSetting.read(); !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find(':'));
    if (!part.empty() && contains(file, part)) return true;
    rest.remove_prefix(std::min(rest.size(), part.size() + 1));
  }
  return false;
}

// By its own folders, so that a PyTorch built from source counts and a user's folder named `torch` does not.
bool is_pytorch(std::string_view file) {
  constexpr std::array kParts{"-packages/torch/", "/torch/nn/",    "/torch/distributed/", "/torch/autograd/",
                              "/torch/utils/",    "/torch/optim/", "/torch/cuda/",        "/torch/_"};
  return std::ranges::any_of(kParts, [&](const char* part) { return contains(file, part); });
}

Origin origin_of(std::string_view file) {
  if (is_pytorch(file) || contains(file, "/torchinductor_") || is_declared_framework(file)) return Origin::framework;
  if (contains(file, "/site-packages/") || contains(file, "/dist-packages/") || file == "<string>") {
    return Origin::package;
  }
  const bool standard = file.starts_with('<') || contains(file, "/lib/python3") || contains(file, "/lib64/python3");
  return standard || file.empty() ? Origin::framework : Origin::user;
}

CodeFacts facts_of(trace::Writer& writer, const PythonFrame& frame) {
  const std::uint64_t key = frame.code_key();
  if (const CodeFacts* known = state->codes.find(key)) return *known;
  const std::string file = frame.file();
  const std::string function = frame.function();
  CodeFacts facts{0, origin_of(file), function == "main_hook" && file.ends_with("/nn/parallel/distributed.py")};
  if (file.ends_with("/distributed/distributed_c10d.py") && !function.starts_with('_') && !function.starts_with('<')) {
    facts.distributed_function = intern(writer, function);
  }
  state->codes.set(key, facts);
  return facts;
}

// A site is a frame and its caller's site, so they are made from the outside in. With the table of sites full, a new
// line gets no site, rather than a new entry on every call.
trace::Ref site_of(trace::Writer& writer, std::span<const std::optional<PythonFrame>> innermost_first) {
  trace::Ref site = 0;
  for (const auto& frame : std::views::reverse(innermost_first)) {
    const std::uint64_t key = trace::Hash().add(frame->line_key()).add(site).value();
    const trace::Ref caller = std::exchange(site, state->sites.get(key));
    if (site != 0) continue;
    if (!state->sites.set(key, 0)) return 0;
    site = writer.ref_of(&writer.add(
        trace::SiteEntry{intern(writer, frame->file()), intern(writer, frame->function()), frame->line(), caller}));
    state->sites.set(key, site);
  }
  return site;
}

}  // namespace

PythonCall read_python_stack(trace::Writer& writer) {
  PythonFrame frame = PythonFrame::innermost();
  if (!frame) return {};
  PythonCall call{};
  std::array<std::optional<PythonFrame>, kUserFramesKept> user_frames;
  std::size_t kept = 0;
  std::optional<PythonFrame> package_frame;
  for (int depth = 0; frame && depth < kDeepestFrame && kept < kUserFramesKept; frame = frame.caller(), ++depth) {
    const CodeFacts facts = facts_of(writer, frame);
    if (facts.origin == Origin::user) user_frames[kept++] = frame;
    if (facts.origin == Origin::package && !package_frame) package_frame = frame;
    if (kept == 0 && facts.distributed_function != 0) call.function = facts.distributed_function;
    if (kept == 0 && facts.is_join_hook) call.shadows_joined_rank = true;
  }
  call.in_user_code = kept > 0;
  if (kept == 0 && package_frame) user_frames[kept++] = package_frame;
  call.site = site_of(writer, std::span(user_frames).first(kept));
  return call;
}

}  // namespace whyhang::interpose
