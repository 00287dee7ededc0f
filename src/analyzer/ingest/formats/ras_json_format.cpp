// The output of `ncclras -f json`. A file may hold several reports, one after another.
#include <algorithm>

#include "analyzer/ingest/formats/input_format.h"
#include "analyzer/ingest/io/text_lines.h"

namespace whyhang {
namespace {

constexpr std::int64_t kNcclInProgress = 7;

// NCCL 2.28 leaves out the comma behind the nvml_dev of a missing rank.
std::string with_missing_commas(std::string_view text) {
  std::string repaired;
  for (Cursor cursor(text); cursor.skip_past("\"nvml_dev\":");) {
    cursor.take("-");
    if (!cursor.number()) continue;
    const std::size_t length = text.size() - cursor.rest().size();
    repaired += text.substr(0, length);
    text.remove_prefix(length);
    const std::size_t next = text.find_first_not_of(" \t\r\n");
    if (next != std::string_view::npos && text[next] == '"') repaired += ',';
  }
  return repaired += text;
}

// ncclras's texts hold no braces.
std::size_t length_of_object(std::string_view text) {
  int depth = 0;
  for (std::size_t index = 0; index < text.size(); ++index) {
    depth += text[index] == '{' ? 1 : text[index] == '}' ? -1 : 0;
    if (depth == 0) return index + 1;
  }
  return text.size();
}

void read_ras_member(const Document& document, Value rank, RasCommunicator& communicator) {
  const std::int64_t place = document.at(rank, "rank").number().value_or(-1);
  if (place < 0 || place >= communicator.size) return;
  RasMember& member = communicator.members[static_cast<std::int32_t>(place)];
  member.host = document.at(rank, "host").text();
  member.pid = static_cast<std::uint32_t>(document.at(rank, "pid").number().value_or(0));
  const auto status = [&](std::string_view key) {
    return document.at(document.at(rank, "status"), key).number().value_or(0);
  };
  member.is_starting = status("init_state") == kNcclInProgress || status("init_state") == kStateOfUnreadyChild;
  for (const std::int64_t error : {member.is_starting ? 0 : status("init_state"), status("async_error")}) {
    if (error > 0 && error != kNcclInProgress) member.error = static_cast<std::uint8_t>(error);
  }
  // A missing rank that is neither has only left the communicator, or has yet to join it.
  if (status("unresponsive") != 0) member.loss = ReportedFaultKind::unresponsive;
  if (status("considered_dead") != 0) member.loss = ReportedFaultKind::unreachable;
  document.for_each_field(document.at(rank, "collective_counts"), [&](Value operation, Value count) {
    if (member.launched.size() < kMaxRasOperations)
      member.launched[std::string(operation.text())] = std::max<std::int64_t>(count.number().value_or(0), 0);
  });
  member.is_missing = member.launched.empty();
}

bool is_ras_json(const InputFile& file) {
  const std::string head = text_of_head(file.bytes);
  return has_json_key(head, "communicators_count") ||
         (has_json_key(head, "communicators") && has_json_key(head, "ranks_count"));
}

bool read_ras_json(const InputFile& file, Inputs& inputs) {
  std::string repaired;
  file.bytes.read_all(repaired, kLargestDump);
  repaired = with_missing_commas(clean_text(repaired));
  Document document;
  std::vector<RasReport> reports;
  for (std::string_view text = repaired; text.find('{') != std::string_view::npos;) {
    text.remove_prefix(text.find('{'));
    const std::size_t length = length_of_object(text);
    const Value root = document.parse_json(text.substr(0, length));
    text.remove_prefix(length);
    if (document.at(root, "communicators").type != Value::Type::list) continue;
    RasReport& report = reports.emplace_back(RasReport{file.name, std::string(document.at(root, "timestamp").text())});
    for (const Value entry : document.items(document.at(root, "communicators"))) {
      const std::string hash = std::string(document.at(entry, "hash").text()) + " " +
                               std::string(document.at(entry, "secondary_hash").text());
      RasCommunicator& communicator = report.communicators[hash];
      communicator.size = static_cast<std::int32_t>(
          std::clamp<std::int64_t>(document.at(entry, "size").number().value_or(0), 0, kMaxRanks));
      report.world_size = std::max(report.world_size, communicator.size);
      for (const std::string_view list : {"ranks", "missing_ranks"}) {
        for (const Value rank : document.items(document.at(entry, list))) read_ras_member(document, rank, communicator);
      }
    }
  }
  const bool has_reports = !reports.empty();
  inputs.add_ras_reports(std::move(reports), file.name);
  return has_reports;
}

}  // namespace

const InputFormat kRasJsonFormat{is_ras_json, read_ras_json};

}  // namespace whyhang
