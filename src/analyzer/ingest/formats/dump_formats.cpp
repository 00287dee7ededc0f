// Flight Recorder's dumps, as a pickle or as JSON.
#include <algorithm>
#include <array>

#include "analyzer/ingest/formats/input_format.h"
#include "analyzer/ingest/io/text_lines.h"

namespace whyhang {
namespace {

constexpr std::array kFieldsOfADump{"pg_config",        "pg_status",         "profiling_name", "dump_error",
                                    "comm_lib_version", "collective_seq_id", "nccl_comm_state"};

// Each thread reuses its memory from dump to dump.
thread_local Document dump_document;
thread_local std::string dump_bytes;

bool add_dump(Value root, const InputFile& file, Inputs& inputs) {
  std::optional<Observation> dump = read_flight_recorder(dump_document, root, file.rank_lists);
  if (!dump) return false;
  dump->origin = file.name;
  dump->modified = file.modified;
  inputs.observations[kDumps].push_back(std::move(*dump));
  return true;
}

bool is_pickle(const InputFile& file) {
  const std::string_view head = file.bytes.head();
  return head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5;
}

bool read_pickled_dump(const InputFile& file, Inputs& inputs) {
  // A dump names its fields early, and other pickles can be huge.
  constexpr std::size_t kShortFile = 4096;
  const Cursor head(file.bytes.head());
  inputs.is_in_a_dump = std::ranges::any_of(kFieldsOfADump, [&](const char* field) { return head.has(field); });
  if (!inputs.is_in_a_dump && head.rest().size() >= kShortFile) return false;
  file.bytes.read_all(dump_bytes, kLargestDump);
  return add_dump(dump_document.parse_pickle(dump_bytes), file, inputs);
}

bool is_json_dump(const InputFile& file) {
  // A dump that was pasted may follow a line or two of something else.
  constexpr std::size_t kLongestPreamble = 200;
  const std::string head = text_of_head(file.bytes);
  return head.find('{') < kLongestPreamble &&
         std::ranges::any_of(kFieldsOfADump, [&](const char* field) { return has_json_key(head, field); });
}

bool read_json_dump(const InputFile& file, Inputs& inputs) {
  inputs.is_in_a_dump = true;
  file.bytes.read_all(dump_bytes, kLargestDump);
  const std::string text = clean_text(dump_bytes);
  return add_dump(dump_document.parse_json(std::string_view(text).substr(text.find('{'))), file, inputs);
}

}  // namespace

const InputFormat kPickledDumpFormat{is_pickle, read_pickled_dump};
const InputFormat kJsonDumpFormat{is_json_dump, read_json_dump};

}  // namespace whyhang
