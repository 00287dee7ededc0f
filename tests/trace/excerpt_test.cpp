#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/trace_file.h"
#include "trace/reader.h"

namespace whyhang::trace {
namespace {

TEST(Excerpt, ReadInPartGivesItsLatestRecords) {
  for (std::uint32_t calls = 3; calls < 40; ++calls) {
    whyhang::testing::TraceFile file(16);
    for (std::uint32_t step = 1; step <= calls; ++step)
      file.writer().append({.kind = RecordKind::call, .step = step}, Progress::finished);
    const std::filesystem::path path = file.save();
    const Trace whole(path);
    std::ofstream(path) << whole.excerpt(whole.records(), "");

    const Trace part(path, 2);
    std::vector<std::uint32_t> steps;
    for (const Record& record : part.records()) steps.push_back(record.step);
    EXPECT_THAT(steps, ::testing::ElementsAre(calls - 1, calls));
    EXPECT_EQ(Trace(path).records().size(), whole.records().size());
  }
}

}  // namespace
}  // namespace whyhang::trace
