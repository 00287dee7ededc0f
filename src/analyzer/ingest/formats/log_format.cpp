// One log can hold the lines of PyTorch, launchers, NCCL, ncclras and whyhang, so each reader gets every line.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/ingest/formats/input_format.h"
#include "analyzer/ingest/io/text_lines.h"
#include "analyzer/ingest/logs/log_runs.h"
#include "analyzer/ingest/logs/torch_log.h"
#include "analyzer/ingest/trace/state_line.h"

namespace whyhang {
namespace {

void add_state(const StateLines::State& state, const InputFile& file, Inputs& inputs) {
  const std::string name = fmt::format("the state of {} in {}", state.rank, file.name);
  if (state.trace.empty()) {
    inputs.skipped.push_back(
        {name, "is cut off or damaged; fetch the whole log, as with `kubectl logs --tail=-1`", true});
    return;
  }
  std::string_view rest = state.trace;
  ByteStream bytes([&](std::span<char> into) {
    const std::size_t size = rest.copy(into.data(), into.size());
    rest.remove_prefix(size);
    return size;
  });
  inputs.traces.push_back(file.scratch.save(bytes, name));
  if (state.still_for > 0) inputs.shortest_stall = std::min(inputs.shortest_stall, state.still_for);
}

bool read_log(const InputFile& file, Inputs& inputs) {
  TorchLog torch_log;
  NcclLog nccl_log;
  RasText ras_text;
  StateLines state_lines;
  std::string scratch;
  // What comes before the damage in a packed log still counts.
  inputs.skip_if_damaged(file.name, [&] {
    for_each_line(file.bytes, [&](std::string_view line) {
      const LogLine own = unwrap(line, scratch);
      if (nccl_log.add_line(own.text, own.is_folded)) torch_log.note_restart();
      torch_log.add_line(own.text, own.is_folded);
      ras_text.add_line(own.text);
      state_lines.add_line(own.text);
    });
  });
  const bool is_damaged = !inputs.skipped.empty() && inputs.skipped.back().name == file.name;
  LoggedRun& run = inputs.torch_logs.emplace_back(torch_log.finish(file.name));
  run.lacks_its_end = is_damaged;
  std::vector<LoggedDevice> devices = nccl_log.finish(file.name, file.modified, is_damaged);
  std::vector<RasReport> reports = ras_text.finish(file.name);
  const std::vector<StateLines::State> states = state_lines.finish();
  const bool has_evidence = is_evidence(run) || !devices.empty() || !reports.empty() || !states.empty() || is_damaged;
  std::ranges::move(devices, std::back_inserter(inputs.nccl_logs));
  inputs.add_ras_reports(std::move(reports), file.name);
  for (const StateLines::State& state : states) add_state(state, file, inputs);
  return has_evidence;
}

}  // namespace

const InputFormat kLogFormat{[](const InputFile& file) { return is_text(file.bytes.head()); }, read_log};

}  // namespace whyhang
