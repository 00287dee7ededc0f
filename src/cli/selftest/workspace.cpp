#include "cli/selftest/workspace.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "report/report_options.h"
#include "selftest_job_files.h"
#include "trace/settings.h"

namespace whyhang::cli::selftest {
namespace {

namespace fs = std::filesystem;

fs::path make_private_folder(const fs::path& parent, std::string_view setting) {
  std::string name = fs::absolute(parent) / "whyhang-selftest-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw UsageError(fmt::format("cannot make a folder in {}: {}; point {} at one that you can write to",
                                 parent.string(), std::strerror(errno), setting));
  }
  return name;
}

fs::path file_name_of(const fs::path& embedded) {
  return embedded.has_extension() ? embedded : fs::path(embedded).replace_extension(".py");
}

}  // namespace

Workspace::Workspace(const fs::path& kept) {
  std::error_code error;
  if (!kept.empty()) {
    fs::create_directories(kept, error);
    results_ = make_private_folder(kept, "-o");
  }
  path_ = make_private_folder(trace::Setting{"TMPDIR", "/tmp"}.read(), "TMPDIR");
  if (kept.empty()) results_ = path_;
  try {
    for (const auto& [name, text] : kSelftestJobFiles) write_file(path_ / file_name_of(name), text);
    write_file(path_ / "lifeline", "");
    lifeline_ = trace::Descriptor::open((path_ / "lifeline").c_str(), O_RDWR | O_CLOEXEC);
    if (flock(lifeline_.get(), LOCK_EX) != 0)
      throw UsageError(fmt::format("cannot lock a file in {}; point TMPDIR at a local folder", path_.string()));
  } catch (const UsageError&) {
    fs::remove_all(path_, error);
    throw;
  }
}

Workspace::~Workspace() {
  std::error_code error;
  fs::remove_all(path_, error);
}

void write_file(const fs::path& path, std::string_view text) {
  if (!(std::ofstream(path) << text << std::flush)) {
    throw UsageError(fmt::format("cannot write {}: {}; make room there, or change TMPDIR or -o", path.string(),
                                 std::strerror(errno)));
  }
}

std::string line_of_job(const fs::path& file, std::size_t number) {
  for (const auto& [name, text] : kSelftestJobFiles) {
    if (file_name_of(name) != file.filename()) continue;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      if (--number == 0) return line;
    }
  }
  return {};
}

}  // namespace whyhang::cli::selftest
