#include "analyzer/ingest/formats/input_format.h"

#include <algorithm>
#include <iterator>

namespace whyhang {
namespace {

template <typename Item>
void move_all(std::vector<Item>& from, std::vector<Item>& into) {
  std::ranges::move(from, std::back_inserter(into));
}

}  // namespace

void Inputs::skip_if_damaged(const std::string& name, const std::function<void()>& read) {
  try {
    read();
  } catch (const InputError& error) {
    skipped.push_back({name, error.what(), true});
    has_damaged_dump = has_damaged_dump || is_in_a_dump;
  }
}

void Inputs::add_ras_reports(std::vector<RasReport> reports, const std::string& name) {
  skip_if_damaged(name, [&] {
    std::ranges::for_each(reports, check_claimed_ranks);
    move_all(reports, ras_reports);
  });
}

void Inputs::take_all(Inputs other) {
  move_all(other.traces, traces);
  for (auto& [kind, some] : other.observations) move_all(some, observations[kind]);
  move_all(other.torch_logs, torch_logs);
  move_all(other.nccl_logs, nccl_logs);
  move_all(other.ras_reports, ras_reports);
  move_all(other.skipped, skipped);
  has_damaged_dump = has_damaged_dump || other.has_damaged_dump;
  shortest_stall = std::min(shortest_stall, other.shortest_stall);
}

bool read_by_format(const InputFile& file, Inputs& inputs) {
#define WHYHANG_FORMAT_ROW(name) name,
  for (const InputFormat& format : {WHYHANG_INPUT_FORMATS(WHYHANG_FORMAT_ROW)}) {
    if (format.recognises(file)) return format.read(file, inputs);
  }
  return false;
}

}  // namespace whyhang
