#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <thread>

#include "support/trace_file.h"
#include "trace/entries.h"
#include "trace/reader.h"

// Full tables hand out a private copy, which a hook may hold on to for as long as the process lives.
const char* leaks_on_purpose() __asm__("__lsan_default_suppressions");
const char* leaks_on_purpose() { return "leak:Writer::add_entry"; }

namespace whyhang::trace {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using whyhang::testing::TraceFile;

std::uint64_t append(TraceFile& file, std::uint32_t step, RecordKind kind = RecordKind::call) {
  return file.writer().append({.kind = kind, .step = step}, Progress::pending);
}

std::vector<std::uint32_t> steps_in(const Trace& trace) {
  std::vector<std::uint32_t> steps;
  for (const Record& record : trace.records()) steps.push_back(record.step);
  return steps;
}

std::string error_of(TraceFile& file) {
  try {
    const Trace trace(file.save());
  } catch (const ReadError& error) {
    return error.what();
  }
  return {};
}

TEST(Format, TablesOutliveAWrappedRing) {
  TraceFile file(4);
  const Ref name = file.writer().add_text("pooler.weight");
  for (std::uint32_t step = 0; step < 10; ++step) append(file, step);
  const Trace trace(file.save());
  EXPECT_THAT(steps_in(trace), ElementsAre(6, 7, 8, 9));
  EXPECT_EQ(trace.text(name), "pooler.weight");
}

TEST(Format, ALateOutcomeDoesNotLandOnTheRecordThatTookItsPlace) {
  TraceFile file(2);
  const std::uint64_t overwritten = append(file, 0);
  const std::uint64_t kept = append(file, 1);
  append(file, 2);
  file.writer().conclude(overwritten, Progress::failed);
  file.writer().conclude(kept, Progress::finished);
  const Trace trace(file.save());
  EXPECT_EQ(trace.records().at(0).progress(), Progress::finished);
  EXPECT_EQ(trace.records().at(1).progress(), Progress::pending);
}

TEST(Format, ATearInAnyByteOfARecordIsDetected) {
  for (std::size_t byte = 1; byte < sizeof(Record); ++byte) {  // byte 0 is the progress
    TraceFile file(4, 64);
    for (std::uint32_t step = 0; step < 3; ++step) append(file, step);
    file.bytes()[file.header().ring_offset + sizeof(Record) + byte] ^= std::byte{0x40};
    const Trace trace(file.save());
    EXPECT_THAT(steps_in(trace), ElementsAre(0, 2)) << byte;
    EXPECT_EQ(trace.torn_records(), 1U);
  }
}

struct EntryOfALaterRelease {
  static constexpr auto kKind = static_cast<EntryKind>(999);
  std::uint32_t field;
};
struct LongerSite {
  static constexpr EntryKind kKind = EntryKind::site;
  SiteEntry site;
  std::uint32_t column;
};
struct ShorterSite {
  static constexpr EntryKind kKind = EntryKind::site;
  Ref file;
};

TEST(Format, WhatOtherReleasesAddOrLackIsSkippedOrUnknown) {
  TraceFile file;
  file.header().version = kVersion + 1;
  file.writer().add(EntryOfALaterRelease{1});
  file.writer().add(LongerSite{{.line = 41}, 7});
  file.writer().add(ShorterSite{8});
  append(file, 0, static_cast<RecordKind>(200));
  append(file, 1);
  const Trace trace(file.save());
  EXPECT_THAT(steps_in(trace), ElementsAre(1));
  const auto sites = trace.all<SiteEntry>();
  ASSERT_EQ(sites.size(), 2U);
  EXPECT_EQ(sites[0].second.line, 41U);
  EXPECT_EQ(sites[1].second.line, 0U);
}

TEST(Format, RecordsOfALaterFormatAreCheckedWholeAndThenCut) {
  TraceFile file(4);
  for (std::uint32_t step = 0; step < 3; ++step) append(file, step);
  const Trace written(file.save());
  std::array<std::uint64_t, (sizeof(Record) / 8) + 2> longer{};
  file.header().record_bytes = sizeof longer;
  const Header header = file.header();
  file.bytes().resize(header.file_bytes());
  for (const Record& record : written.records()) {
    std::memcpy(longer.data(), &record, sizeof record);
    longer.back() = 7;
    const std::uint32_t checksum = Record::checksum_of(std::as_bytes(std::span(longer)), record.sequence());
    if (record.step == 1) longer.back() = 8;
    std::byte* slot = &file.bytes()[header.ring_offset + (record.sequence() * sizeof longer)];
    std::memcpy(slot, longer.data(), sizeof longer);
    std::memcpy(slot + offsetof(Record, checksum), &checksum, sizeof checksum);
  }
  const Trace trace(file.save());
  ASSERT_THAT(steps_in(trace), ::testing::ElementsAre(0, 2));
  EXPECT_EQ(trace.torn_records(), 1U);
  EXPECT_EQ(trace.records().front().checksum, written.records().front().checksum);
}

TEST(Format, PaddingKeepsTheChecksumOfARecord) {
  const Record record{.kind = RecordKind::call, .step = 5};
  std::array<std::uint64_t, (sizeof(Record) / 8) + 1> padded{};
  std::memcpy(padded.data(), &record, sizeof record);
  EXPECT_EQ(Record::checksum_of(std::as_bytes(std::span(padded)), 3), record.checksum_for(3));
}

TEST(Format, ATraceThatNeedsANewerReaderNamesBothVersions) {
  TraceFile file;
  file.header().oldest_reader = 77;
  EXPECT_THAT(error_of(file), HasSubstr("format 77 and this one reads " + std::to_string(kVersion)));
  file.header().version = file.header().oldest_reader = 1;
  EXPECT_THAT(error_of(file), HasSubstr("format 1, which no release wrote"));
}

TEST(Format, FullTablesEndTheRecordingAndKeepWhatIsThere) {
  TraceFile file(4, 64);
  const Ref first = file.writer().add_text("first");
  EXPECT_EQ(file.writer().add_text(std::string(60, 'x')), 0U);
  const Trace trace(file.save());
  EXPECT_EQ(trace.header().state, ProcessState::gave_up);
  EXPECT_EQ(trace.text(first), "first");
}

TEST(Format, ThreadsThatWriteAtOnceLoseNothing) {
  constexpr std::uint32_t kThreads = 4;
  constexpr std::uint32_t kEach = 2000;
  TraceFile file(kThreads * kEach, 1 << 20);
  Position position;
  {
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (std::uint32_t count = 0; count < kEach; ++count) {
          file.writer().add(SiteEntry{.line = count});
          append(file, static_cast<std::uint32_t>(advance(position, {}).calls()));
        }
      });
    }
  }
  const Trace trace(file.save());
  const std::vector<std::uint32_t> steps = steps_in(trace);
  EXPECT_EQ(std::set(steps.begin(), steps.end()).size(), kThreads * kEach);
  EXPECT_EQ(trace.all<SiteEntry>().size(), kThreads * kEach);
}

TEST(Format, ADamagedHeaderOrTableIsAnErrorThatSaysSo) {
  TraceFile header;
  header.header().record_bytes = 1;
  EXPECT_THAT(error_of(header), HasSubstr("damaged in its header"));
  TraceFile tables;
  tables.writer().add_text("text");
  tables.bytes()[kHeaderBytes + 3] = std::byte{0x7f};
  EXPECT_THAT(error_of(tables), HasSubstr("damaged in its tables"));
}

}  // namespace
}  // namespace whyhang::trace
