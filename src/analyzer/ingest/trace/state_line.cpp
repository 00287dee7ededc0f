// whyhang: state of rank 3, still for 60 s, for `whyhang analyze -`: wh1 PROCESS PART of PARTS BASE64.
//
// The text is a zstd frame with a checksum.
#include "analyzer/ingest/trace/state_line.h"

#include <fmt/format.h>
#include <zstd.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "analyzer/ingest/io/cursor.h"
#include "trace/reader.h"

namespace whyhang {
namespace {

constexpr std::string_view kStateOpening = "whyhang: state of rank ";
constexpr std::string_view kStateMarker = "wh1";
// The URL-safe alphabet, since logs in JSON may escape a slash.
constexpr std::string_view kBase64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
constexpr std::size_t kLettersOfALine = 3800;
constexpr std::size_t kMaxLinesOfAState = 10'000;
constexpr std::size_t kLargestState = 64 << 20;
constexpr std::size_t kCallsOfContext = 24;
constexpr std::size_t kMaxUnfinishedCalls = 200;

std::string to_base64(std::string_view bytes) {
  std::string letters;
  std::uint32_t bits = 0;
  unsigned count = 0;
  for (const unsigned char byte : bytes) {
    bits = (bits << 8U) | byte;
    for (count += 8; count >= 6; count -= 6) letters += kBase64[(bits >> (count - 6)) & 63U];
  }
  if (count > 0) letters += kBase64[(bits << (6 - count)) & 63U];
  return letters;
}

std::string from_base64(std::string_view letters) {
  std::string bytes;
  std::uint32_t bits = 0;
  unsigned count = 0;
  for (const char letter : letters) {
    bits = (bits << 6U) | (kBase64.find(letter) & 63U);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

std::string pack_state(const std::string& bytes) {
  constexpr int kLevel = 12;
  const std::unique_ptr<ZSTD_CCtx, std::size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, kLevel);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  const std::size_t size = ZSTD_compress2(context.get(), packed.data(), packed.size(), bytes.data(), bytes.size());
  packed.resize(ZSTD_isError(size) != 0 ? 0 : size);
  return packed;
}

std::string unpack_state(const std::string& packed) {
  const unsigned long long size = ZSTD_getFrameContentSize(packed.data(), packed.size());
  if (size > std::min(kLargestState, kLargestExpansionRatio * packed.size())) return {};
  std::string bytes(size, '\0');
  return ZSTD_decompress(bytes.data(), bytes.size(), packed.data(), packed.size()) == size ? bytes : std::string();
}

// The host may be far ahead of the device, and both places matter.
std::vector<trace::Record> telling_records(const trace::Trace& trace) {
  const std::vector<trace::Record>& records = trace.records();
  const auto first_open = static_cast<std::size_t>(
      std::ranges::find_if(records, [&](const trace::Record& record) { return trace.is_unfinished(record); }) -
      records.begin());
  std::vector<trace::Record> kept;
  std::size_t unfinished = 0;
  for (std::size_t index = 0; index < records.size(); ++index) {
    const bool leads_up =
        (index < first_open && index + kCallsOfContext >= first_open) || index + kCallsOfContext >= records.size();
    if (leads_up || (trace.is_unfinished(records[index]) && ++unfinished <= kMaxUnfinishedCalls))
      kept.push_back(records[index]);
  }
  return kept;
}

std::string state_id_of(const Process& process) {
  return fmt::format("{:x}", trace::Hash().add(process.host).add(process.pid).value() >> 24U);
}

}  // namespace

std::vector<std::string> make_state_lines(const TraceLocation& location, const Process& process, Seconds still_for) {
  const trace::Trace trace = location.read();
  // Without a live path a trace reads as that of a process which has ended, and with any other as one without news.
  const std::string_view live_path = process.life == Life::running ? kLivePathOfAStalledRank
                                     : process.has_ended()         ? ""
                                                                   : "(gone)";
  const std::string letters = to_base64(pack_state(trace.excerpt(telling_records(trace), live_path)));
  const std::string condition =
      process.has_ended() ? "ended" : fmt::format("still for {:.0f} s", std::floor(still_for));
  const std::size_t parts = (letters.size() + kLettersOfALine - 1) / kLettersOfALine;
  std::vector<std::string> lines;
  lines.reserve(parts);
  for (std::size_t part = 0; part < parts; ++part) {
    lines.push_back(fmt::format("{}{}, {}, for `whyhang analyze -`: {} {} {} of {} {}.\n", kStateOpening,
                                static_cast<int>(process.rank), condition, kStateMarker, state_id_of(process), part + 1,
                                parts, letters.substr(part * kLettersOfALine, kLettersOfALine)));
  }
  return lines;
}

std::string make_cleared_line(const Process& process) {
  return fmt::format("{}{}, going on again: {} {} cleared.\n", kStateOpening, static_cast<int>(process.rank),
                     kStateMarker, state_id_of(process));
}

void StateLines::add_line(std::string_view line) {
  for (Cursor rest(line); rest.skip_past(kStateOpening);) {
    Cursor text = rest;
    const auto rank = text.rank();
    const std::uint64_t still_for = text.take(", still for") ? text.number().value_or(0) : 0;
    if (!rank || !text.skip_past(kStateMarker)) continue;
    const std::string id(text.word());
    if (text.take("cleared")) by_process_.erase(id);
    const std::uint64_t part = text.number().value_or(0);
    const std::uint64_t parts = text.take("of") ? text.number().value_or(0) : 0;
    if (part == 0 || part > parts || parts > kMaxLinesOfAState) continue;
    Pieces& pieces = by_process_[id];
    if (part == 1) pieces = {};
    pieces.state = {name_ranks({GlobalRank{*rank}}), "", static_cast<Seconds>(still_for)};
    if (part == pieces.parts.size() + 1) pieces.parts.emplace_back(text.word("."));
  }
}

std::vector<StateLines::State> StateLines::finish() {
  std::vector<State> states;
  for (auto& [id, pieces] : by_process_) {
    std::string letters;
    for (const std::string& part : pieces.parts) letters += part;
    states.emplace_back(std::move(pieces.state)).trace = unpack_state(from_base64(letters));
  }
  return states;
}

}  // namespace whyhang
