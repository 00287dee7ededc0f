#include "analyzer/ingest/formats/tracebacks.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include "analyzer/ingest/io/cursor.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxFramesOfTraceback = 1000;
constexpr std::size_t kLongestTypeName = 200;

// As Python prints one: "pkg.module.main.<locals>.Error".
bool is_class_name(std::string_view name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter >= 0x80 || letter == '_' || letter == '.' || letter == '<' ||
           letter == '>';
  };
  return !name.empty() && name.size() <= kLongestTypeName && std::ranges::all_of(name, is_allowed);
}

// `#` stands for a number.
bool starts_with_format(std::string_view message, std::string_view format) {
  for (const char wanted : format) {
    const std::size_t length = wanted == '#' ? std::min(message.size(), message.find_first_not_of("0123456789"))
                                             : static_cast<std::size_t>(message.starts_with(wanted));
    if (length == 0) return false;
    message.remove_prefix(length);
  }
  return true;
}

// Gloo begins each message with the place in its source: "[.../gloo/transport/tcp/pair.cc:547] ".
bool is_gloos_message(std::string_view message) {
  if (message == "Application timeout caused pair closure") return true;
  Cursor place(message);
  if (!place.take("[")) return false;
  place.take("enforce fail at");
  const std::string file = "/" + std::string(place.word(":]"));
  return Cursor(file).has("/gloo/") && (file.ends_with(".cc") || file.ends_with(".h")) && place.take(":") &&
         place.number() && place.take("]");
}

// PyTorch raises these as a plain RuntimeError, from whichever line waits.
bool is_pytorchs_report_of_a_peer(std::string_view message) {
  constexpr std::array kWholeMessages{"Connection reset by peer", "Broken pipe", "Socket Timeout"};
  constexpr std::array kFormats{"NCCL error in: ",
                                "NCCL error: ",
                                "NCCL Error #: ",
                                "NCCL timeout in: ",
                                "NCCL Async Error",
                                "NCCL communicator was aborted ",
                                "NCCL operation timed out",
                                "NCCL operation failed",
                                "Watchdog caught collective operation timeout: ",
                                "[Rank #] Watchdog caught collective operation timeout: ",
                                "[Rank #] Caught collective operation timeout: ",
                                "[#] is setting up NCCL communicator ",
                                "[Rank #]: Rank # failed to pass monitoredBarrier in ",
                                "[Rank #]: Ranks #",
                                "Rank # successfully reached monitoredBarrier, ",
                                "Rank # timed out in monitoredBarrier after ",
                                "ProcessGroupWrapper: Monitored Barrier encountered error ",
                                "Detected mismatch between collectives on ranks. ",
                                "DDP expects same model across all ranks, ",
                                "Gloo connectFullMesh failed with ",
                                "Timed out initializing process group "};
  return std::ranges::count(kWholeMessages, message) != 0 ||
         std::ranges::any_of(kFormats, [&](const char* format) { return starts_with_format(message, format); });
}

}  // namespace

Tracebacks::Line Tracebacks::add_line(std::string_view text, std::int32_t rank) {
  using enum LoggedException::Link;
  if (text.size() < 2 || text.front() != ' ') return {};
  const bool is_indented = text[1] == ' ' || text[1] == '\t';
  text = text.substr(1, text.find_last_not_of(" \t"));
  Unfinished& traceback = by_rank_[rank];

  const bool is_original = text == "Original Traceback (most recent call last):";
  if (is_original || text == "Traceback (most recent call last):") {
    traceback = {.link = is_original ? original : traceback.is_open ? none : traceback.link, .is_open = true};
    return {};
  }
  if (text == "During handling of the above exception, another exception occurred:" ||
      text == "The above exception was the direct cause of the following exception:") {
    traceback = {.link = chained};
    return {};
  }
  // A frame opens a traceback too, since Ray prints the heading for only one of the ranks.
  if (Cursor frame(text); frame.take("File \"")) {
    const std::string_view file = frame.word("\"");
    const auto line = frame.take("\", line") ? frame.rank() : std::nullopt;
    traceback.is_open = traceback.is_open || (line && is_indented);
    if (line && traceback.is_open && traceback.frames.size() < kMaxFramesOfTraceback) {
      traceback.frames.push_back(
          {std::string(file), std::string(frame.after(", in").word()), static_cast<std::uint32_t>(*line)});
    }
  }
  if (!traceback.is_open || text.empty()) return {};
  Cursor error(text);
  const std::string_view type = error.word(":");
  if (is_indented || !is_class_name(type)) return {.is_frame = is_indented};

  const Unfinished whole = std::exchange(traceback, {});
  error.take(":");
  return {.exception = LoggedException{std::string(type),
                                       shortened_message(error.word("")),
                                       {whole.frames.rbegin(), whole.frames.rend()},
                                       whole.link}};
}

ErrorSource source_of(const LoggedException& exception) {
  constexpr std::array kOfSignals{"torch.distributed.elastic.multiprocessing.api.SignalException", "KeyboardInterrupt",
                                  "SystemExit"};
  constexpr std::array kOfPeers{"torch.distributed.DistError", "torch.distributed.DistBackendError",
                                "torch.distributed.DistNetworkError", "torch.distributed.DistStoreError"};
  if (std::ranges::count(kOfSignals, exception.type) != 0) return ErrorSource::signal;
  const bool is_of_a_peer = std::ranges::count(kOfPeers, exception.type) != 0;
  if (!is_of_a_peer && exception.type != "RuntimeError") return ErrorSource::job;
  if (is_gloos_message(exception.message)) return ErrorSource::gloo;
  if (is_of_a_peer || is_pytorchs_report_of_a_peer(exception.message)) return ErrorSource::peer;
  if (starts_with_format(exception.message, "DataLoader worker (pid #) is killed by signal: Terminated."))
    return ErrorSource::signal;
  // Any call to the device may be the one that meets an earlier error.
  if (starts_with_format(exception.message, "CUDA error: ")) return ErrorSource::job;
  const bool is_in_a_call =
      !exception.frames.empty() && exception.frames.front().file.ends_with("torch/distributed/distributed_c10d.py");
  return is_in_a_call ? ErrorSource::call_of_any_kind : ErrorSource::job;
}

std::string shortened_message(std::string_view message) {
  constexpr std::size_t kLongestMessage = 240;
  if (message.size() <= kLongestMessage) return std::string(message);
  std::size_t end = kLongestMessage;
  while (end > 0 && (static_cast<unsigned char>(message[end]) & 0xc0U) == 0x80) --end;  // within a character
  return std::string(message.substr(0, end)) + "...";
}

}  // namespace whyhang
