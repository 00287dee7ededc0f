#include "analyzer/ingest/logs/tracebacks.h"

#include <algorithm>
#include <array>
#include <utility>

#include "analyzer/ingest/io/pattern.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxFramesOfTraceback = 1000;

// Gloo begins each message with the place in its source: "[.../gloo/transport/tcp/pair.cc:547] ".
bool is_gloos_message(std::string_view message) {
  static const Pattern kMessage(
      R"(^Application timeout caused pair closure$|^\[(?:enforce fail at )?(?:[^:\]]*/)?gloo/[^:\]]*\.(?:cc|h):\d+\])");
  return kMessage.find(message).has_value();
}

// PyTorch raises these as a plain RuntimeError, from whichever line waits.
bool is_pytorchs_report_of_a_peer(std::string_view message) {
  static const Pattern kMessage(
      R"(^(?:(?:Connection reset by peer|Broken pipe|Socket Timeout)$)"
      R"(|NCCL (?:error in: |error: |Error \d+: |timeout in: |Async Error|communicator was aborted ))"
      R"(|NCCL operation (?:timed out|failed))"
      R"(|(?:Watchdog caught|\[Rank \d+\] (?:Watchdog caught|Caught)) collective operation timeout: )"
      R"(|\[\d+\] is setting up NCCL communicator )"
      R"(|\[Rank \d+\]: (?:Rank \d+ failed to pass monitoredBarrier in |Ranks \d))"
      R"(|Rank \d+ (?:successfully reached monitoredBarrier, |timed out in monitoredBarrier after ))"
      R"(|ProcessGroupWrapper: Monitored Barrier encountered error )"
      R"(|Detected mismatch between collectives on ranks\. )"
      R"(|DDP expects same model across all ranks, )"
      R"(|Gloo connectFullMesh failed with )"
      R"(|Timed out initializing process group ))");
  return kMessage.find(message).has_value();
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
  static const Pattern<3> kFrame(R"re(^\s*File "([^"]*)", line (\d+)(?:.*?, in\s*(\S*))?)re");
  if (auto frame = kFrame.find(text)) {
    auto [file, number, function] = *frame;
    const auto line = number.rank();
    traceback.is_open = traceback.is_open || (line && is_indented);
    if (line && traceback.is_open && traceback.frames.size() < kMaxFramesOfTraceback)
      traceback.frames.push_back(
          {std::string(file.rest()), std::string(function.rest()), static_cast<std::uint32_t>(*line)});
  }
  if (!traceback.is_open || text.empty()) return {};
  // A class is printed as "pkg.module.main.<locals>.Error".
  static const Pattern<2> kError(R"(^([\w.<>\x80-\xff]{1,200})(?::\s*(.*)|$))");
  const auto error = is_indented ? std::nullopt : kError.find(text);
  if (!error) return {.is_frame = is_indented};

  const auto [type, message] = *error;
  const Unfinished whole = std::exchange(traceback, {});
  return {.exception = LoggedException{std::string(type.rest()),
                                       shortened_message(message.rest()),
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
  static const Pattern kWorkerEnded(R"(^DataLoader worker \(pid \d+\) is killed by signal: Terminated\.)");
  if (kWorkerEnded.find(exception.message)) return ErrorSource::signal;
  // Any call to the device may be the one that meets an earlier error.
  if (exception.message.starts_with("CUDA error: ")) return ErrorSource::job;
  const bool is_in_a_call =
      !exception.frames.empty() && exception.frames.front().file.ends_with("torch/distributed/distributed_c10d.py");
  return is_in_a_call ? ErrorSource::call_of_any_kind : ErrorSource::job;
}

std::string shortened_message(std::string_view message) {
  constexpr std::size_t kLongestMessage = 240;
  message = message.substr(0, message.find_last_not_of(" \t") + 1);
  if (message.size() <= kLongestMessage) return std::string(message);
  std::size_t end = kLongestMessage;
  while (end > 0 && (static_cast<unsigned char>(message[end]) & 0xc0U) == 0x80) --end;  // within a character
  return std::string(message.substr(0, end)) + "...";
}

}  // namespace whyhang
