#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <csignal>

#include "support/trace_file.h"
#include "trace/reader.h"

namespace whyhang::trace {
namespace {

// The record is on a page that cannot be read, so its writer stands still halfway while the handler goes round.
TEST(LappedWriter, OverwritesNoNewerRecord) {
  constexpr std::uint32_t kRing = 8;
  static whyhang::testing::TraceFile* file = nullptr;
  static void* page = nullptr;
  whyhang::testing::TraceFile owned(kRing);
  file = &owned;
  page = mmap(nullptr, sizeof(Record), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const Record* slow = new (page) Record{.kind = RecordKind::call};
  mprotect(page, sizeof(Record), PROT_NONE);
  struct sigaction go_round{};
  struct sigaction before{};
  go_round.sa_handler = [](int) {
    for (std::uint32_t step = 1; step <= kRing + 1; ++step)
      file->writer().append({.kind = RecordKind::call, .step = step}, Progress::finished);
    mprotect(page, sizeof(Record), PROT_READ);
  };
  sigaction(SIGSEGV, &go_round, &before);
  owned.writer().append(*slow, Progress::finished);
  sigaction(SIGSEGV, &before, nullptr);
  munmap(page, sizeof(Record));

  const Trace trace(owned.save());
  std::vector<std::uint32_t> steps;
  for (const Record& record : trace.records()) steps.push_back(record.step);
  EXPECT_THAT(steps, ::testing::IsSupersetOf({3, 4, 5, 6, 7, 8, 9}));
}

}  // namespace
}  // namespace whyhang::trace
