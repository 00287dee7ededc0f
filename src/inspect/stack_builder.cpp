#include "inspect/stack_builder.h"

#include <span>

#include "trace/frame_origin.h"

namespace whyhang::inspect {

bool StackBuilder::keeps(trace::FrameKind kind, const std::string& file) const {
  constexpr std::size_t kInnermostFrames = 24;  // beyond these, only the user's are kept
  return !file.empty() && (python_frames_ < kInnermostFrames || kind == trace::FrameKind::user);
}

bool StackBuilder::add_python_frame(trace::FrameKind kind, const std::string& file, const std::string& function,
                                    std::uint32_t line) {
  constexpr std::size_t kMaxPythonFrames = 48;
  // The frames around this one are those from which the parent forked.
  if (entry.owner == trace::StackOwner::child && function == "_bootstrap" &&
      file.ends_with("/multiprocessing/process.py"))
    return false;
  add(kind, file, function, line);
  lines_.add(file).add(line);
  const bool is_first_of_user = kind == trace::FrameKind::user && !runs_users_code();
  if (is_first_of_user) user_depth_ = python_frames_;
  if (python_frames_++ == 0 || is_first_of_user) line_ = trace::Hash().add(file).add(line).value();
  return python_frames_ < kMaxPythonFrames;
}

void StackBuilder::add(trace::FrameKind kind, const std::string& file, const std::string& function,
                       std::uint64_t position) {
  trace::StackSample& sample = entry.sample;
  const bool fits = used_ + file.size() + function.size() + 2 <= sample.text.size();
  if (fits && sample.frame_count < sample.frames.size())
    sample.frames[sample.frame_count++] = {position, place_of(file), place_of(function), kind};
}

std::uint16_t StackBuilder::place_of(const std::string& text) {
  const auto [known, is_new] = places_.try_emplace(text, used_);
  if (is_new) used_ += text.copy(&entry.sample.text[used_], text.size()) + 1;
  return known->second;
}

void StackBuilder::describe_wait(const std::string& holder_name) {
  entry.sample.system_call = wait.system_call;
  entry.awaited = wait.resource;
  entry.holder = wait.holder;
  trace::set_text(entry.awaited_name, wait.name);
  trace::set_text(entry.holder_name, holder_name);
}

bool StackBuilder::is_known_to_be_idle() const {
  constexpr std::array kServants{"/tqdm/_monitor.py",
                                 "/torch/utils/data/_utils/pin_memory.py",
                                 "/multiprocessing/queues.py",
                                 "/torch/_inductor/",
                                 "/wandb/",
                                 "/tensorboard/"};
  const trace::StackSample& sample = entry.sample;
  std::string_view file;
  std::string_view function;
  for (const trace::StackFrame& frame : std::span(sample.frames).first(sample.frame_count)) {
    if (frame.kind == trace::FrameKind::native || std::string_view(&sample.text[frame.file]).ends_with("/threading.py"))
      continue;
    file = &sample.text[frame.file];
    if (function.empty()) function = &sample.text[frame.function];
  }
  if (!has_python_frames() || (function == "_worker" && file.ends_with("/concurrent/futures/thread.py"))) return true;
  return !runs_users_code() &&
         std::ranges::any_of(kServants, [&](const char* part) { return trace::contains(file, part); });
}

std::uint64_t StackBuilder::place() const {
  return trace::Hash(lines_).add(wait.resource == trace::Resource::store_key ? wait.name : "").value();
}

}  // namespace whyhang::inspect
